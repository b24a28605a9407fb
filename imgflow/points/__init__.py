"""Points: the rows of a table of numbers, or a 2D shape on which an objective is understood in seconds."""
