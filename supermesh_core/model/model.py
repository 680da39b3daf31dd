"""`load_model` and `Model`."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vtkmodules.vtkCommonDataModel import vtkDataObject, vtkUnstructuredGrid

from supermesh_core.arguments import check_types
from supermesh_core.errors import FieldError, MeshError, report_memory_errors
from supermesh_core.grids.communicator import Communicator
from supermesh_core.grids.conversion import ConvertedGrid
from supermesh_core.grids.mpi import convert_local_grid, gather_grid
from supermesh_core.grids.solution import Solution
from supermesh_core.mesh.cells import Array
from supermesh_core.model.assembly import assemble_result
from supermesh_core.model.inputs import Inputs, is_converged_model
from supermesh_core.model.meshes import MeshOptions, PreparedMeshes
from supermesh_core.model.network_estimate import extrapolate_network
from supermesh_core.model.parameters import list_parameter_warnings, validate_parameters
from supermesh_core.model.range_check import (
    check_before_refining,
    list_time_warnings,
    reject_violation,
)
from supermesh_core.model.result import PredictionResult
from supermesh_core.model.transfer import interpolate_arrays, predict_arrays
from supermesh_core.predictors.fields import Field
from supermesh_core.predictors.model_file import find_model_path, read_model, write_model
from supermesh_core.predictors.trained_model import TrainedModel
from supermesh_core.training.history import build_history_table

if TYPE_CHECKING:
    from supermesh_core.model.converged import SolutionCache

INTERPOLATION = "interpolation"


@check_types
def load_model(model: str | Path) -> Model:
    """Open a model.

    Parameters
    ----------
    model
        A model file, the name of a shipped model, or `"interpolation"` (no network).

    Raises
    ------
    SuperMeshError
        If there is no such model, or its file is corrupt or from a newer release.

    Examples
    --------
    >>> load_model("step")
    Model('step', fields=['U', 'p', 'k'])
    """
    if model == INTERPOLATION:
        return Model(INTERPOLATION, None)
    path = find_model_path(model)
    return Model(path.stem, read_model(path))


class Model:
    """Predicts fine results from coarse ones. Get one from `load_model` or `train`.

    Several threads may use one model at once.
    """

    def __init__(self, name: str, trained: TrainedModel | None) -> None:
        self.name, self.trained = name, trained
        # A call removes the latest meshes and returns them at its end, so no two calls share any.
        self._idle_meshes: deque[PreparedMeshes] = deque(maxlen=1)
        self._solutions: SolutionCache = {}

    def __repr__(self) -> str:
        return f"Model({self.name!r}, fields={[field.name for field in self.fields]})"

    def __reduce__(self) -> tuple[type[Model], tuple[str, TrainedModel | None]]:
        return Model, (self.name, self.trained)

    @property
    def fields(self) -> list[Field]:
        """The fields that the model predicts; none for interpolation."""
        return self.trained.fields if self.trained else []

    @property
    def history(self) -> Array:
        """A row per training step, with the columns "step", "train_loss" and "validation_error"."""
        return build_history_table(self.trained.training if self.trained else {"steps": 0})

    @check_types
    def save(self, path: str | Path, force: bool = False) -> None:
        """Write the model file. Only `force` replaces a file that SuperMesh did not write."""
        if self.trained is None:
            raise FieldError("Interpolation has no weights to save.")
        write_model(self.trained, Path(path), force)

    @check_types
    def predict(
        self,
        coarse: vtkDataObject,
        fine_mesh: vtkDataObject | None = None,
        extrapolate: bool = False,
        *,
        fields: Mapping[str, str] | None = None,
        refinement: int | None = None,
        device: str = "cpu",
        parameters: Mapping[str, float] | None = None,
    ) -> vtkUnstructuredGrid:
        """Predict the fine result of a coarse run. Values flow from `coarse` onto `fine_mesh`.

        The mesh preparation is cached, so a further result on the same meshes is quicker.

        Parameters
        ----------
        coarse
            The coarse result, as VTK or pyvista data. It is not modified.
        fine_mesh
            The mesh to predict on; its own arrays are ignored. By default, the model's stored
            fine mesh if `coarse` is the mesh it was trained on, and otherwise `coarse` refined.
        extrapolate
            Predict even for input outside the model's range, and say so in `supermesh_status`.
        fields
            The input's array name for each of the model's fields that it names differently.
        refinement
            With no `fine_mesh`: divide each edge by this number, not by the trained ratio.
        device
            `"cpu"` runs on numpy, `"cuda"` needs torch, and `"auto"` takes the faster one.
        parameters
            The run's parameters. Those outside their trained range are named in the field data
            `supermesh_warnings`.

        Returns
        -------
        An unstructured grid: pyvista's if `coarse` is pyvista's, otherwise VTK's. The array
        `supermesh_outside` is 1 where the fine mesh lies outside the coarse one.

        Raises
        ------
        SuperMeshError
            For bad input, and as `OutOfRangeError` for input outside the model's range.

        See Also
        --------
        compute_result : also returns the patches, and what was left out.

        Examples
        --------
        >>> coarse = pyvista.read("examples/samples/bracket/coarse/sample.vtu")
        >>> fine = load_model("bracket").predict(coarse)
        >>> bool(fine["von_mises"].max() > coarse["von_mises"].max())
        True
        """
        grid = self.compute_result(
            coarse,
            fine_mesh,
            extrapolate,
            fields=fields,
            refinement=refinement,
            device=device,
            parameters=parameters,
        ).grid
        pyvista = sys.modules.get("pyvista")
        return pyvista.wrap(grid) if pyvista and isinstance(coarse, pyvista.DataObject) else grid

    @report_memory_errors()
    @check_types
    def compute_result(
        self,
        coarse: vtkDataObject | ConvertedGrid,
        fine_mesh: vtkDataObject | ConvertedGrid | None = None,
        extrapolate: bool = False,
        *,
        fields: Mapping[str, str] | None = None,
        refinement: int | None = None,
        device: str = "cpu",
        parameters: Mapping[str, float] | None = None,
        progress: Callable[[float, str], None] = lambda *_: None,
        communicator: Communicator | None = None,
    ) -> PredictionResult:
        """Like `predict`, but return the grid together with its status, messages and blocks.

        Parameters
        ----------
        progress
            Called with the completed fraction and the name of the next stage.
        communicator
            For the filter under MPI: the inputs and the result are then this rank's pieces.

        Examples
        --------
        >>> result = load_model("step").compute_result(pyvista.read("case.foam"))
        >>> pyvista.wrap(result.build_blocks())["boundary"]["outlet"]["p"].mean()
        """
        _check_options(refinement, fine_mesh is not None)
        warnings = [*list_parameter_warnings(self.trained, validate_parameters(parameters or {}))]
        communicator, cached = communicator or Communicator(), None
        with suppress(IndexError):
            cached = self._idle_meshes.pop()
        progress(0, "preparing the meshes")
        converted = gather_grid(coarse, "coarse", communicator)
        solution = Solution(converted, "coarse", cached.coarse if cached else None)
        fine = None if fine_mesh is None else convert_local_grid(fine_mesh, "fine", communicator)
        fields, converged, violation, notes = fields or {}, None, None, list[str]()
        if self.trained and is_converged_model(self.trained):
            # The solver imports scipy.optimize, which takes longer than a small prediction.
            from supermesh_core.model.converged import attempt_solve

            progress(0.1, "re-solving")
            fields, converged, violation, notes = attempt_solve(
                solution, self.trained, fields, self._solutions
            )
            reject_violation(violation, extrapolate)
        inputs = Inputs(solution, self.trained, fields, converged is not None)
        warnings += list_time_warnings(self.trained, solution.time)
        if self.trained and fine is None and not converged:
            early_violation = check_before_refining(self.trained, inputs, refinement, extrapolate)
            violation = violation or early_violation
        has_cell_values = list(inputs.model_fields) != self.fields
        component_count = inputs.component_count if fine is None else 0
        options = MeshOptions(device, inputs.topology, refinement, has_cell_values, component_count)
        is_reusable = bool(cached and cached.matches(solution.grid_mesh, fine, options))
        if not all(communicator.all_gather(is_reusable)):
            cached = None  # frees its memory first
        meshes = cached or PreparedMeshes(
            self.trained, solution.grid_mesh, fine, options, communicator
        )
        try:
            progress(0.4, "predicting")
            if converged:
                fine_arrays = converged.replace_arrays(interpolate_arrays(inputs, meshes), meshes)
            else:
                fine_arrays, input_violation = predict_arrays(inputs, meshes, extrapolate)
                if is_converged_model(self.trained):
                    limit_violation = extrapolate_network(fine_arrays[0], inputs, meshes)
                    reject_violation(limit_violation, extrapolate)
                    input_violation = input_violation or limit_violation
                progress(0.8, "interpolating the other arrays")
                fine_arrays += interpolate_arrays(inputs, meshes)
                violation = violation or input_violation
            result = assemble_result(
                self.name, fine_arrays, violation, inputs, meshes, fine, warnings
            )
            hot_spots = converged.hot_spots if converged else ()
            return replace(result, notes=tuple(notes), hot_spots=tuple(hot_spots))
        finally:
            self._idle_meshes.append(meshes)


def _check_options(refinement: int | None, has_fine_mesh: bool) -> None:
    if refinement is not None and refinement < 2:
        raise MeshError(f"The refinement must be a whole number, 2 or more, not {refinement!r}.")
    if refinement is not None and has_fine_mesh:
        raise MeshError("Give either a refinement or a fine mesh, not both.")
