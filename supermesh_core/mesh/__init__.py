"""Meshes as plain arrays: nodes, graphs, boundaries and the kNN upsampler. No VTK."""
