from dataclasses import replace

import numpy as np
import pytest
from array_studies import build_square, build_wave_data, flatten_weights
from file_trees import limit_file_size

from supermesh_core.errors import FileError
from supermesh_core.training.cache import DiskBackedCache, MeshPairCache
from supermesh_core.training.fit import fit_model
from supermesh_core.training.options import TrainingOptions


def test_cache_counts_shared_arrays_once_and_stores_the_rest_on_disk():
    shared_array, cache = np.zeros(100), DiskBackedCache(1000)
    items = [(shared_array, np.full(10, float(index))) for index in range(4)]
    loaders = [cache.store_item(item) for item in items]
    is_in_memory = [load() is item for load, item in zip(loaders, items, strict=True)]
    assert is_in_memory == [True, True, False, False]
    np.testing.assert_equal([load() for load in loaders], items)


def test_cache_reports_a_full_disk():
    with limit_file_size(100), pytest.raises(FileError, match="Set TMPDIR"):
        DiskBackedCache(0).store_item(np.zeros(100))


@pytest.mark.parametrize("max_bytes", [0, 1e9])
def test_mesh_pair_cache_keeps_the_latest_pair_and_others_within_its_limit(max_bytes):
    cache, coarse = MeshPairCache("point", (0, 1), max_bytes), build_square(4)
    first = cache.get_pair(coarse, build_square(8))
    assert cache.get_pair(coarse, build_square(8)) is first
    assert cache.get_pair(coarse, build_square(9)) is not first
    assert (cache.get_pair(coarse, build_square(8)) is first) == (max_bytes > 0)


@pytest.mark.parametrize("method", ["auto", "complementary"])
def test_memory_limit_does_not_change_the_model(method):
    data, options = build_wave_data(3, 1), TrainingOptions(steps=5, method=method)
    in_memory, on_disk = (fit_model(data, replace(options, memory=size)) for size in (1, 1e-9))
    np.testing.assert_array_equal(flatten_weights(in_memory), flatten_weights(on_disk))
