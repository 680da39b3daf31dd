"""EnSight Gold. VTK's readers return wrong values for a truncated ASCII file, without an error."""
