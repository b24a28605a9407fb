"""The model folder, and what every trained model can do."""
