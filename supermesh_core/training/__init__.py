"""Training and the selection of fine runs, on plain arrays. Start reading at `fit.fit_model`."""
