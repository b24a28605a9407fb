"""Arrays of real values on a grid: simulations, microscopy, climate."""
