"""Processes, hardware, seeds, the Hub, files and the console."""
