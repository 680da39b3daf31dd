"""A trained network as a predictor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from supermesh_core.errors import ModelFileError
from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Tensor, convert_to_device, convert_to_numpy, get_namespace
from supermesh_core.mesh.pair import MeshPair, NodeChunk
from supermesh_core.mesh.threads import LazyValue, Result
from supermesh_core.networks import band
from supermesh_core.networks.protocol import CORRECTION_SIZE, NetworkConfig, Signature, WeightShapes
from supermesh_core.networks.registry import build_network, get_network_entry, list_weight_shapes
from supermesh_core.predictors.fields import Field, split_fields
from supermesh_core.predictors.protocol import FieldEstimate


def build_signature(fields: Sequence[Field], axes: Sequence[int]) -> Signature:
    """Return the signature of a network for `fields`, which have one association."""
    component_count = sum(field.components for field in fields)
    return Signature(len(axes), component_count, fields[0].association == "point")


def find_weight_error(weights: Mapping[str, Array], expected_shapes: WeightShapes) -> str | None:
    """Describe the first missing or misshapen weight. The band may be absent as a whole."""
    has_band = any(name.startswith(band.PREFIX) for name in weights)
    for name, shape in expected_shapes.items():
        if name not in weights and (has_band or not name.startswith(band.PREFIX)):
            return f"the weight '{name}' is missing"
        if name in weights and weights[name].shape != shape:
            return f"the weight '{name}' has shape {weights[name].shape}, expected {shape}"
    return None


class NetworkInputs:
    """A network on the device of `pair`, and its inputs, which any weights can reuse.

    The inputs are built on first use, and cached unless `pair.is_large`.
    """

    def __init__(self, config: NetworkConfig, signature: Signature, pair: MeshPair) -> None:
        self.config, self.pair = config, pair
        self.network = build_network(config, signature, pair.device and pair.device.type)
        self._neighbour_count = self.network.count_neighbours(pair)
        self._needs_whole_mesh = get_network_entry(config.name).needs_whole_mesh
        self._is_cached = self._needs_whole_mesh or not pair.is_large
        self._coarse: Any = None
        self._fine: LazyValue[list[tuple[slice | Array, Any]]] | None = None

    def start_preparation(self) -> None:
        """Build the fine inputs in the background, during the range check and the coarse stage."""
        if self._is_cached and self._fine is None:
            self.pair.start_search(self._neighbour_count)
            self._fine = self.pair.start_task(self._build_all_fine_inputs)

    def get_coarse_inputs(self) -> Any:
        """Return the inputs of `Network.encode_coarse`."""
        inputs = self._coarse or self.network.backend.move_to_device(
            self.network.build_coarse_inputs(self.pair)
        )
        self._coarse = inputs if self._is_cached else None
        return inputs

    def map_fine_inputs(self, function: Callable[[Any, Any], Result]) -> list[Result]:
        """Return `function(rows, inputs)` for consecutive slices of the fine nodes."""
        self.start_preparation()
        if self._fine:
            return self.pair.map_items(lambda item: function(*item), self._fine.get_value())
        return self.pair.map_chunks(
            lambda chunk: function(*self._build_fine_inputs(chunk)), self._neighbour_count
        )

    def _build_all_fine_inputs(self) -> list[tuple[slice | Array, Any]]:
        pair, neighbour_count = self.pair, self._neighbour_count
        if not self._needs_whole_mesh:
            return pair.map_chunks(self._build_fine_inputs, neighbour_count)
        return [self._build_fine_inputs(pair.merge_chunks(neighbour_count))]

    def _build_fine_inputs(self, chunk: NodeChunk) -> tuple[slice | Array, Any]:
        inputs = self.network.build_fine_inputs(self.pair, chunk)
        move_to_device = self.network.backend.move_to_device
        return chunk.rows, inputs if self.pair.device else move_to_device(inputs)


class NetworkOutput(NamedTuple):
    """The scaled result of a network for all fields, before any constraint.

    Attributes
    ----------
    values, band
        Shape (fine nodes, components), on the pair's device. `band` is None if uncalibrated.
    band_inputs, band_units
        For the requested rows, in numpy: the inputs of the band's perceptron, shape
        (rows, inputs), and the unit of its output, shape (rows, 1).
    """

    values: Tensor
    band: Tensor | None
    band_inputs: Array | None
    band_units: Array | None


class NetworkPredictor:
    """Predicts all `fields` with the network of `inputs` and the given `weights`.

    Raises
    ------
    ModelFileError
        If a network that needs torch, and so was not fully validated on loading, rejects `weights`.
    """

    name = "network"
    needs_peak_correction = True

    def __init__(
        self, fields: Sequence[Field], weights: Mapping[str, Array], inputs: NetworkInputs
    ) -> None:
        self._fields, self._inputs, self._network = fields, inputs, inputs.network
        name = inputs.config.name
        if get_network_entry(name).needs_torch and (
            error := find_weight_error(weights, list_weight_shapes(self._network))
        ):
            raise ModelFileError(
                f"The model is damaged, or was trained with another layer as '{name}': {error}."
            )
        self._weights = {
            name: self._network.backend.to_tensor(array) for name, array in weights.items()
        }
        self._latest_encoding: tuple[Array, Any] | None = None

    def get_encoding(self, scaled: Array) -> Any:
        """Return the coarse stage's output for `scaled` if the latest run had those, else None."""
        latest = self._latest_encoding
        return latest[1] if latest and np.array_equal(latest[0], scaled) else None

    def predict_fields(self, coarse: Mapping[str, Array]) -> dict[str, FieldEstimate]:
        """See `Predictor.predict_fields`."""
        fields = self._fields
        output = self.run_network(np.hstack([coarse[field.name] for field in fields]))
        values = split_fields(fields, output.values)
        bands = [None] * len(fields) if output.band is None else split_fields(fields, output.band)
        return {
            field.name: FieldEstimate(*arrays)
            for field, *arrays in zip(fields, values, bands, strict=True)
        }

    def run_network(self, scaled: Array, band_rows: Array | None = None) -> NetworkOutput:
        """Run the network once on `scaled` values of shape (coarse nodes, components).

        `band_rows` selects, in ascending order, the fine nodes whose band inputs are returned.
        """
        network, weights, device = self._network, self._weights, self._inputs.pair.device
        self._inputs.start_preparation()
        encoded = network.encode_coarse(
            weights, self._inputs.get_coarse_inputs(), network.backend.to_tensor(scaled)
        )
        self._latest_encoding = scaled, encoded

        def decode_chunk(rows: slice, inputs: Any) -> NetworkOutput:
            interpolated, features = network.embed_fine(weights, inputs, encoded)
            correction = network.decode_correction(weights, features)
            values = interpolated + correction * weights[CORRECTION_SIZE]
            band_inputs, unit = network.build_band_inputs(features, correction, values)
            xp, widths, samples, units = get_namespace(values), None, None, None
            if band.SCALE in weights:
                log_widths = band.compute_log_width(network.backend, weights, band_inputs)
                widths = xp.exp(log_widths) * (weights[band.SCALE] * unit)
                widths = convert_to_device(widths, device)
            if band_rows is not None:
                selected = band_rows[(rows.start <= band_rows) & (band_rows < rows.stop)]
                selected = selected - rows.start
                samples = np.hstack([convert_to_numpy(array[selected]) for array in band_inputs])
                units = convert_to_numpy((xp.ones_like(values[:, :1]) * unit)[selected])
            return NetworkOutput(convert_to_device(values, device), widths, samples, units)

        chunks = self._inputs.map_fine_inputs(decode_chunk)
        return NetworkOutput(*map(_concatenate_rows, zip(*chunks, strict=True)))


def _concatenate_rows(arrays: Sequence[Tensor | None]) -> Any:
    return None if arrays[0] is None else get_namespace(arrays[0]).concatenate(arrays)
