"""Reading results and writing predictions."""
