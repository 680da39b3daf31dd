"""The trame viewer. Its numbers come from `study.evaluation`."""
