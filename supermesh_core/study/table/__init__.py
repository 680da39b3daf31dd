"""`compute_table`: the quantities of every run of a study."""
