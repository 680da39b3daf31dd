"""Writers of a prediction in the formats of solvers, and in VTKHDF."""
