"""2D points: the laboratory in which an objective is understood in seconds."""
