import numpy as np
import pytest
import torch
from torch_geometric.nn import knn_interpolate

from supermesh_core.errors import SuperMeshError
from supermesh_core.mesh.knn_upsampler import KnnUpsampler

RANDOM = np.random.default_rng(0)
COARSE, FINE, VALUES = RANDOM.random((30, 3)), RANDOM.random((70, 3)), RANDOM.random((30, 2))


def find_neighbours_by_brute_force(x, y, k, **_):
    """Replace `torch_geometric.nn.knn`, which needs a compiled extension."""
    neighbours = torch.cdist(y, x).topk(k, largest=False).indices
    return torch.stack([torch.arange(len(y)).repeat_interleave(k), neighbours.ravel()])


@pytest.mark.parametrize("k", [1, 3, 5])
def test_values_and_gradients_equal_knn_interpolate(k, monkeypatch):
    monkeypatch.setitem(knn_interpolate.__globals__, "knn", find_neighbours_by_brute_force)
    coarse, fine = torch.tensor(COARSE), torch.tensor(np.vstack([FINE, COARSE[:3]]))
    values = torch.tensor(VALUES, requires_grad=True)
    upsampler = KnnUpsampler(coarse, fine, k)
    actual, expected = upsampler(values), knn_interpolate(values, coarse, fine, k=k)
    torch.testing.assert_close(actual, expected)
    np.testing.assert_allclose(upsampler(VALUES), expected.detach().numpy())
    gradients = (torch.autograd.grad(y.square().sum(), values) for y in (actual, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("shape", [(30,), (30, 1), (30, 2, 3)])
@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_result_keeps_type_dtype_and_trailing_shape(shape, convert, dtype):
    values = convert(np.full(shape, 2, dtype))
    result = KnnUpsampler(COARSE, FINE)(values)
    assert (type(result), result.dtype, result.shape) == (
        type(values),
        values.dtype,
        (70, *shape[1:]),
    )
    np.testing.assert_allclose(result, 2, rtol=2e-3)


def test_lists_of_integers_and_large_k_are_accepted():
    assert KnnUpsampler([[0], [3]], [[1]], k=9)([10, 20]) == pytest.approx([12])


@pytest.mark.parametrize(
    ("arguments", "values", "message"),
    [
        ((COARSE, FINE[:, :2]), VALUES, "dimension 3, but fine_points has 2"),
        ((COARSE[0], FINE), VALUES, r"coarse_points has shape \(3,\)"),
        ((COARSE[:0], FINE), VALUES, r"coarse_points has shape \(0, 3\)"),
        ((COARSE, FINE * np.nan), VALUES, "fine_points contains NaN"),
        (("mesh.vtu", FINE), VALUES, "coarse_points must be an array"),
        ((COARSE, FINE, 0), VALUES, "k must be"),
        ((COARSE, FINE, 2.5), VALUES, "k must be"),
        ((COARSE, FINE), VALUES[1:], "each of the 30 coarse points"),
        ((COARSE, FINE), 1.0, "each of the 30 coarse points"),
        ((COARSE, FINE), None, "values must be an array"),
        ((COARSE, FINE), [[1], [1, 2]], "values must be an array"),
    ],
)
def test_invalid_arguments_raise_supermesh_error(arguments, values, message):
    with pytest.raises(SuperMeshError, match=message):
        KnnUpsampler(*arguments)(values)
