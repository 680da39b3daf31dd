"""Networks that predict a correction to interpolated coarse values."""
