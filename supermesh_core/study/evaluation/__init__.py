"""How a prediction compares with the fine result."""
