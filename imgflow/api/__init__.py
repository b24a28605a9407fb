"""Where the three tasks meet: what both the command line and `imgflow.train` and `imgflow.load` call."""
