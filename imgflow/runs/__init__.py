"""The run folder: its settings, log and checkpoints."""
