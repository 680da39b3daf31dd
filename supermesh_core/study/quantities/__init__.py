"""Quantities: numbers taken from a result, and their estimates for a run without a fine result."""
