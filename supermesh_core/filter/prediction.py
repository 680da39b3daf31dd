"""The filter that predicts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING

from vtkmodules.vtkCommonCore import vtkInformation, vtkInformationVector, vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkDataObject, vtkTable
from vtkmodules.vtkCommonExecutionModel import vtkAlgorithm

from supermesh_core.errors import FieldError, NoCellsError, OutOfRangeError, SuperMeshError
from supermesh_core.filter.base import Filter
from supermesh_core.filter.catalogue import (
    AUTOMATIC,
    GENERAL_MODELS,
    HEADINGS,
    INTERPOLATION,
    MAPPING_PLACEHOLDERS,
    MODEL_FILE,
    PARAMETER_PLACEHOLDERS,
    describe_model,
)
from supermesh_core.grids.communicator import Communicator
from supermesh_core.predictors.regression import CORRECTED_NETWORK

if TYPE_CHECKING:
    from supermesh_core.model.model import Model
    from supermesh_core.model.result import PredictionResult

_FINE_MESH_PORT = _WARNING_PORT = 1


class SuperMeshFilter(Filter):
    """Predicts the fine result of a coarse run.

    Input port 0 takes the coarse result, and the optional port 1 the fine mesh. Output port 0
    has the prediction. Port 1 has a table with one text for the view, which is empty unless the
    result is extrapolated or the automatic choice found no model.
    """

    def __init__(self, input_port_count: int = 2) -> None:
        super().__init__(input_port_count, output_port_count=2)
        self._model_name, self._model_file = AUTOMATIC, ""
        self._extrapolate, self._refinement, self._device = False, 0, "cpu"
        self._array_names: dict[str, str] = {}
        self._parameters: dict[str, str] = {}
        self._cached_models: dict[str, tuple[object, Model]] = {}
        self._automatic_model: Model | None = None
        self._warning = ""

    def SetModel(self, model: object) -> None:
        """Set a model file, a shipped model's name, `interpolation`, `own file` or `automatic`."""
        self._model_name = str(model or AUTOMATIC)
        self._cached_models.clear()
        self.Modified()

    def SetModelFile(self, path: object) -> None:
        """Set the file of the model `own file`. With `automatic`, it takes precedence."""
        self._model_file = str(path or "")
        self._cached_models.clear()
        self.Modified()

    def SetExtrapolate(self, extrapolate: bool) -> None:
        """Set whether to predict even for input outside the model's range."""
        self._extrapolate = bool(extrapolate)
        self.Modified()

    def SetRefinement(self, refinement: int) -> None:
        """With no fine mesh: divide each edge by this number. With 0 the model decides."""
        self._refinement = refinement
        self.Modified()

    def SetDevice(self, device: str) -> None:
        """Set `cpu`, `cuda` or `auto`."""
        self._device = device
        self.Modified()

    def MapField(self, model_field: str | None, input_array: str | None) -> None:
        """Use the array named `input_array` for the model's field `model_field`."""
        if model_field and input_array and model_field not in MAPPING_PLACEHOLDERS:
            self._array_names[str(model_field)] = str(input_array)
        self.Modified()

    def ClearFieldMapping(self) -> None:
        """Undo every `MapField`."""
        self._array_names = {}
        self.Modified()

    def SetParameter(self, name: str | None, value: str | float | None) -> None:
        """Set one of the run's parameters, to be compared with its trained range."""
        if name and value not in (None, "") and name not in PARAMETER_PLACEHOLDERS:
            self._parameters[str(name).strip()] = str(value)
        self.Modified()

    def ClearParameters(self) -> None:
        """Undo every `SetParameter`."""
        self._parameters = {}
        self.Modified()

    def GetModelFields(self) -> str:
        """Return the names of the model's fields, separated by commas."""
        model = self._find_current_model()
        return ", ".join(field.name for field in model.fields) if model else ""

    def GetModelDescription(self) -> str:
        """Return the model's purpose, fields, validation errors and trained range."""
        model = self._find_current_model()
        return describe_model(model) if model else "Press Apply to see the model's description."

    def FillInputPortInformation(self, port: int, info: vtkInformation) -> int:
        info.Set(vtkAlgorithm.INPUT_IS_OPTIONAL(), int(port == _FINE_MESH_PORT))
        return super().FillInputPortInformation(port, info)

    def FillOutputPortInformation(self, port: int, info: vtkInformation) -> int:
        type_name = "vtkTable" if port == _WARNING_PORT else "vtkDataObject"
        info.Set(vtkDataObject.DATA_TYPE_NAME(), type_name)
        return 1

    def RequestData(
        self,
        request: vtkInformation,
        inInfo: Sequence[vtkInformationVector],
        outInfo: vtkInformationVector,
    ) -> int:
        self._warning, self._automatic_model = "", None
        super().RequestData(request, inInfo, outInfo)
        column = vtkStringArray()
        column.SetName("Text")
        column.InsertNextValue(self._warning)
        vtkTable.GetData(outInfo, _WARNING_PORT).AddColumn(column)
        return 1

    def compute_output(
        self, inputs: list[vtkDataObject], as_blocks: bool, communicator: Communicator
    ) -> vtkDataObject:
        from supermesh_core.filter.readers import ADDED_BLOCK, ReaderInput

        coarse = ReaderInput(self, 0)
        fine_mesh = None
        if len(inputs) > 1:
            fine_mesh = ReaderInput(self, _FINE_MESH_PORT, needs_values=False).data
        try:
            if (name := self._get_selected_name()) is None:
                result, messages = self._predict_automatically(coarse.data, fine_mesh, communicator)
            else:
                result = self._predict(
                    name, self._array_names, coarse.data, fine_mesh, communicator
                )
                messages = []
        except (FieldError, NoCellsError) as error:
            raise SuperMeshError(" ".join([str(error), *coarse.list_array_hints()])) from error
        if violation := next(filter(None, communicator.all_gather(result.violation)), None):
            self._warning = "SuperMesh: EXTRAPOLATED. The input is outside the model's range."
            messages.insert(0, f"Extrapolated, and may be far off: {violation}")
        elif result.predicted:
            self._report.append(f"Predicted: {', '.join(result.predicted)}.")
        else:
            self._report.append(f"Interpolated: {', '.join(result.interpolated)}.")
        messages += [*coarse.messages, *coarse.list_array_hints(), *result.list_messages(as_blocks)]
        self._report += messages
        uses_network = {"network", CORRECTED_NETWORK} & {*result.predictors.values()}
        if uses_network and not result.expected_errors:
            self._report.append("This model has no expected error. See its validation error below.")
        self.print_new_messages(messages, communicator)
        _remove_empty_field_arrays(result.grid)
        if not as_blocks:
            return result.grid
        _remove_empty_field_arrays(result.split_grid)
        blocks = result.build_blocks()
        for index in reversed(range(blocks.GetNumberOfBlocks())):
            if blocks.GetMetaData(index).Get(blocks.NAME()) == ADDED_BLOCK:
                blocks.RemoveBlock(index)
        return blocks

    def _predict_automatically(
        self, coarse: vtkDataObject, fine_mesh: vtkDataObject | None, communicator: Communicator
    ) -> tuple[PredictionResult, list[str]]:
        """Use the first general model that accepts the input, and otherwise interpolation."""
        cause = "Those models need a von Mises stress or flux magnitude on triangles or tetrahedra."
        communicator.all_gather(None)  # another rank's earlier failure must not pass for a misfit
        for name in GENERAL_MODELS:
            attempt = copy(communicator)  # its failure must not mark `communicator` as failed
            try:
                with attempt.propagate_errors():
                    result = self._predict(name, self._array_names, coarse, fine_mesh, attempt)
            except SuperMeshError as error:
                cause = f"{name}: {error}" if isinstance(error, OutOfRangeError) else cause
            else:
                self._automatic_model = self._load_model(name)
                return result, [f"Chose the general model {name}."]
        result = self._predict(INTERPOLATION, {}, coarse, fine_mesh, communicator)
        self._automatic_model = self._load_model(INTERPOLATION)
        self._warning = "SuperMesh: only interpolated. No general model fits this input."
        return result, [f"No general model fits this input, so it is only interpolated. {cause}"]

    def _predict(
        self,
        model_name: str,
        array_names: Mapping[str, str],
        coarse: vtkDataObject,
        fine_mesh: vtkDataObject | None,
        communicator: Communicator,
    ) -> PredictionResult:
        def report_progress(fraction: float, stage: str) -> None:
            self.SetProgressText(f"SuperMesh: {stage}")
            self.UpdateProgress(fraction)

        return self._load_model(model_name).compute_result(
            coarse,
            fine_mesh,
            self._extrapolate,
            fields=array_names,
            refinement=self._refinement or None,
            device=self._device,
            parameters={name: _parse_value(name, text) for name, text in self._parameters.items()},
            progress=report_progress,
            communicator=communicator,
        )

    def _get_selected_name(self) -> str | None:
        """Return the model's name or path, or None if the filter is to choose."""
        # A script or Python state that sets only ModelFile means that file.
        if self._model_name == AUTOMATIC:
            return self._model_file or None
        if self._model_name in HEADINGS:
            raise SuperMeshError(f"'{self._model_name}' is a heading. Choose a model below it.")
        return self._model_file if self._model_name == MODEL_FILE else self._model_name

    def _find_current_model(self) -> Model | None:
        try:
            name = self._get_selected_name()
            return self._automatic_model if name is None else self._load_model(name)
        except (SuperMeshError, ImportError):  # updating the filter reports it
            return None

    def _load_model(self, name: str) -> Model:
        """Reuse a model, with its prepared meshes, until its file changes."""
        from supermesh_core.model.model import load_model
        from supermesh_core.predictors.model_file import find_model_path

        version = None if name == INTERPOLATION else find_model_path(name).stat().st_mtime_ns
        if name not in self._cached_models or self._cached_models[name][0] != version:
            self._cached_models[name] = version, load_model(name)
        return self._cached_models[name][1]


def _parse_value(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise SuperMeshError(f"The parameter '{name}' must be a number, not '{text}'.") from None


def _remove_empty_field_arrays(data: vtkDataObject) -> None:
    """ParaView lists no field data, the status included, if the first array is empty."""
    field_data = data.GetFieldData()
    for index in reversed(range(field_data.GetNumberOfArrays())):
        if not field_data.GetAbstractArray(index).GetNumberOfTuples():
            field_data.RemoveArray(index)
