"""A model applied to VTK data: the one call beneath every interface."""
