"""Editing of model files."""

import json

import numpy as np


def edit_model_file(source_path, output_path, edit):
    """Write a copy of a model file after `edit(header, arrays)`, and return its path."""
    with np.load(source_path) as archive:
        arrays = dict(archive)
    header = json.loads(str(arrays.pop("header")))
    edit(header, arrays)
    np.savez(output_path, header=json.dumps(header), **arrays)
    return output_path
