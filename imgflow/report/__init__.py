"""Run folders to one self-contained HTML page, and its table to CSV."""
