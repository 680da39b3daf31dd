"""One reader for each file format. A new format is one module, and one entry in `registry`."""
