"""The kNN upsampler as a predictor."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import convert_to_device
from supermesh_core.mesh.pair import MeshPair
from supermesh_core.predictors.protocol import FieldEstimate


class KnnPredictor:
    """Predicts the fields `field_names` by inverse-squared-distance interpolation, with no band."""

    name = "interpolation"
    needs_peak_correction = False

    def __init__(self, field_names: Collection[str], pair: MeshPair) -> None:
        self._field_names, self._pair = field_names, pair

    def predict_fields(self, coarse: Mapping[str, Array]) -> dict[str, FieldEstimate]:
        """See `Predictor.predict_fields`."""
        upsample, device = self._pair.upsample_values, self._pair.device
        return {
            name: FieldEstimate(upsample(convert_to_device(coarse[name], device)), None)
            for name in self._field_names
        }
