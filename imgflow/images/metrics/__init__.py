"""Features, distances and the check for copies."""
