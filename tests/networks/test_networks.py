import numpy as np
import pytest
import torch
from shapes import build_box, convert_to_mesh

from supermesh_core.mesh.pair import MeshPair, find_shared_axes
from supermesh_core.networks.paper.backbones import STAGE_BUILDERS
from supermesh_core.networks.paper.shapes import DEFAULT_WIDTH
from supermesh_core.networks.protocol import CORRECTION_SIZE, NetworkConfig, Signature
from supermesh_core.networks.registry import build_network
from supermesh_core.networks.torch_backend import TorchBackend

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def build_pair(cell_type, association):
    coarse, fine = (
        convert_to_mesh(build_box(cell_type, 4, seed=0)),
        convert_to_mesh(build_box(cell_type, 9, seed=1)),
    )
    return MeshPair(coarse, fine, association, find_shared_axes(coarse, fine, association))


def run_network(pair, values, device, noise):
    signature = Signature(
        len(pair.coarse.positions), values.shape[1], pair.coarse.association == "point"
    )
    network, random = build_network(NetworkConfig(), signature, device), np.random.default_rng(0)
    to_tensor, move_to_device = network.backend.to_tensor, network.backend.move_to_device
    weights = {
        name: to_tensor(array + random.normal(0, noise, array.shape))
        for name, array in network.initialize_weights(0).items()
    }
    weights[CORRECTION_SIZE] = to_tensor(np.full(values.shape[1], 0.3))
    encoded = network.encode_coarse(
        weights, move_to_device(network.build_coarse_inputs(pair)), to_tensor(values)
    )
    fine = move_to_device(network.build_fine_inputs(pair, pair.build_chunk(slice(None))))
    return network.backend.to_numpy(
        network.apply_correction(weights, *network.embed_fine(weights, fine, encoded))
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("association", ["point", "cell"])
@pytest.mark.parametrize("cell_type", ["triangle", "hexahedron"])
def test_numpy_and_torch_agree(cell_type, association, device):
    pair = build_pair(cell_type, association)
    values = np.random.default_rng(1).normal(size=(len(pair.coarse), 4))
    on_numpy = run_network(pair, values, None, noise=0.03)
    assert np.abs(on_numpy - run_network(pair, values, None, noise=0)).mean() > 0.03
    np.testing.assert_allclose(
        run_network(pair, values, device, noise=0.03), on_numpy, atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("association", ["point", "cell"])
@pytest.mark.parametrize("cell_type", ["quad", "tetra"])
def test_untrained_network_reproduces_linear_fields(cell_type, association):
    pair = build_pair(cell_type, association)
    predicted = run_network(pair, pair.coarse.positions.T, None, noise=0)
    np.testing.assert_allclose(predicted, pair.fine.positions.T, atol=1e-4)


def test_sparse_product_gradient_equals_the_dense_gradient():
    matrix = (
        build_pair("triangle", "point").build_chunk(slice(None)).upsampler.build_matrix(np.float32)
    )
    x = torch.linspace(-1, 1, 3 * matrix.shape[1]).reshape(-1, 3).requires_grad_()
    products = TorchBackend().move_to_device(matrix) @ x, torch.tensor(matrix.toarray()) @ x
    sparse, dense = (torch.autograd.grad(product.square().sum(), x)[0] for product in products)
    torch.testing.assert_close(sparse, dense)


def build_two_cycles():
    """Return the states, positions and edges of two disconnected cycles of five nodes."""
    torch.manual_seed(0)
    cycle = torch.tensor([[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])
    edges = torch.cat([cycle, cycle.flip(0), cycle + 5, cycle.flip(0) + 5], 1)
    return torch.randn(10, DEFAULT_WIDTH), torch.rand(10, 2), edges


@pytest.mark.parametrize("name", STAGE_BUILDERS)
@pytest.mark.parametrize(
    ("node_centring", "message_centring"), [(False, False), (True, False), (False, True)]
)
def test_only_centring_couples_disconnected_nodes(name, node_centring, message_centring):
    x, positions, edges = build_two_cycles()
    stage = STAGE_BUILDERS[name](NetworkConfig(name, node_centring, message_centring), 2)
    perturbed = torch.cat([x[:5], x[5:] + 1])
    before, after = (stage(states, positions, edges, torch.ones(1)) for states in (x, perturbed))
    is_coupled = node_centring or (message_centring and name not in ("gcn", "gat"))
    assert torch.equal(before[:5], after[:5]) != is_coupled
    assert (before.mean(0).abs().max() < 1e-5) == node_centring


@pytest.mark.parametrize("centring", [False, True])
def test_mgn_equals_the_published_equations(centring):
    x, positions, (senders, receivers) = arguments = build_two_cycles()
    stage = STAGE_BUILDERS["mgn"](NetworkConfig("mgn", centring, centring), 2)
    counts = torch.arange(len(senders)) % 2 + 1
    senders, receivers = (ends.repeat_interleave(counts) for ends in (senders, receivers))
    state = stage.edge_encoder(torch.cat([positions[senders], positions[receivers]], 1))
    for perceptron, update in zip(stage.messages, stage.updates, strict=True):
        messages = perceptron.rest(
            perceptron.first(torch.cat([x[senders], x[receivers], state], 1))
        )
        totals = torch.stack([messages[receivers == node].sum(0) for node in range(10)])
        x, state = (
            x + update(torch.cat([x, totals - centring * totals.mean(0)], 1)),
            state + messages,
        )
        x = x - centring * x.mean(0)
    torch.testing.assert_close(stage(*arguments, counts[:, None]), x)


@pytest.mark.parametrize("association", ["point", "cell"])
def test_thin_oblique_cells_neither_amplify_values_nor_bias_gradients(association):
    def build_thin_pair(cosine, sine):
        grids = build_box("triangle", 8, 0), build_box("triangle", 15, 1)
        for grid in grids:
            grid.points = grid.points @ [[cosine, sine, 0], [-sine / 50, cosine / 50, 0], [0, 0, 1]]
        return MeshPair(*map(convert_to_mesh, grids), association, (0, 1))

    def measure_correction(pair):
        noise = np.random.default_rng(0).normal(size=(len(pair.coarse), 1))
        return np.std(run_network(pair, noise, "cpu", 0.03) - run_network(pair, noise, "cpu", 0))

    pair = build_thin_pair(0.8, 0.6)
    assert measure_correction(pair) < 10 * measure_correction(build_thin_pair(1, 0))
    coarse, fine = (nodes.positions.T @ [[-30], [45]] for nodes in (pair.coarse, pair.fine))
    assert np.abs(run_network(pair, coarse, "cpu", 0) - fine).mean() < 0.05 * fine.std()
