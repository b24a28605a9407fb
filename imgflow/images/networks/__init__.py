"""The networks for images."""
