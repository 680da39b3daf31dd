"""Finding the runs of a study that must not be trained on, suggested or scored."""
