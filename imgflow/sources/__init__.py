"""From a name to files, splits and tables, for every task."""
