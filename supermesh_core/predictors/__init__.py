"""Trained models on plain arrays: predictors, scaling, the range check and the model file."""
