"""The interface of a method that maps coarse values to fine values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from supermesh_core.mesh.cells import Array
from supermesh_core.mesh.device import Tensor


class FieldEstimate(NamedTuple):
    """One field's scaled values, and the half-width of their band if the predictor has one.

    Both have shape (fine nodes, components), and are on the device of the mesh pair.
    `expected_error` is a relative L2 error, if the predictor estimates it without the ensemble.
    """

    values: Tensor
    band: Tensor | None
    expected_error: float | None = None


class Predictor(Protocol):
    """A method bound to one mesh pair. Several threads may call it at once.

    Attributes
    ----------
    name
        Identifies the method in results and in validation errors.
    needs_peak_correction
        Whether the model's peak correction applies to its values.
    """

    name: str
    needs_peak_correction: bool

    def predict_fields(self, coarse: Mapping[str, Array]) -> dict[str, FieldEstimate]:
        """Predict from the scaled values of all the model's fields, by field name.

        `coarse` has numpy arrays of shape (coarse nodes, components), and is not modified. The
        result omits the fields that this method cannot predict, and shares no memory with a cache.
        """
