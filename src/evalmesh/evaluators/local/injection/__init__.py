"""The injection detector, its weights, and the examples that they come from."""
