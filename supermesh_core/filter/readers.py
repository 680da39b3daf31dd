"""Makes the output of ParaView's readers agree with what the command line reads.

A difference is undone on a shallow copy if that can be done exactly. Otherwise a message names
the reader's setting. Settings are only read: a change would not reach ParaView's panel.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkDataObject, vtkDataSet
from vtkmodules.vtkCommonExecutionModel import vtkAlgorithm, vtkStreamingDemandDrivenPipeline

from supermesh_core.errors import MeshError, SuperMeshError
from supermesh_core.filter import corrections
from supermesh_core.filter.base import Filter
from supermesh_core.grids import arrays
from supermesh_core.grids.blocks import build_tree, iterate_leaves
from supermesh_core.grids.residuals import read_openfoam_residuals

ADDED_BLOCK = "supermesh_boundary_values"  # patches that the input lacks, as the output must
_INSPECTED_FORMATS = ("OpenFOAM", "IOSS", "Exodus", "CGNS")  # as in the readers' class names
_READER_FORMATS = (*_INSPECTED_FORMATS, "Xdmf3", "Xdmf", "PVD")
_OPENFOAM_SETTINGS = (
    *("FileName", "CaseType", "SkipZeroTime", "ListTimeStepsByControlDict"),
    *("Use64BitLabels", "Use64BitFloats", "AddDimensionsToArrayNames"),
)
# Filters after which a point is still its undeformed position plus its displacement.
_POSITION_PRESERVING_FILTERS = (
    *("Calculator", "Extract", "Merge", "Pass", "Threshold", "Clip", "Ghost", "Redistribute"),
    *("Clean", "DataToPointData", "DataToCellData", "Rename", "Gradient", "ForceTime"),
)
_EXODUS_TENSOR_ORDER = ["XX", "YY", "ZZ", "XY", "XZ", "YZ"]
_XDMF_TENSOR_ORDER = ["XX", "XY", "XZ", "YY", "YZ", "ZZ"]


def list_upstream_algorithms(algorithm: vtkAlgorithm, port: int) -> list[vtkAlgorithm]:
    """Follow the first inputs, up to a source or a SuperMesh filter."""
    algorithms = []
    while algorithm.GetNumberOfInputPorts() and algorithm.GetNumberOfInputConnections(port):
        algorithm, port = algorithm.GetInputAlgorithm(port, 0), 0
        if algorithm.GetClassName() != "vtkPVPostFilter":  # ParaView adds one after each filter
            algorithms.append(algorithm)
        if isinstance(algorithm, Filter):
            break
    return algorithms


class ReaderInput:
    """The data on one input port of a filter, corrected for the reader that it comes from.

    Parameters
    ----------
    needs_values
        False for a fine mesh, whose arrays are ignored.

    Attributes
    ----------
    data
        The input, or a corrected shallow copy of it.
    messages
        The remaining differences from the command line, each with its remedy.

    Raises
    ------
    SuperMeshError
        If a reader's setting would make the result wrong.
    """

    def __init__(self, algorithm: vtkAlgorithm, port: int, needs_values: bool = True) -> None:
        self.data: vtkDataObject = algorithm.GetInputDataObject(port, 0)
        self.messages: list[str] = []
        self._needs_values = needs_values
        information, keys = algorithm.GetInputInformation(port, 0), vtkStreamingDemandDrivenPipeline
        self._times = list(information.Get(keys.TIME_STEPS()) or [])
        self._time = information.Get(keys.UPDATE_TIME_STEP())
        self._piece_count = keys.GetUpdateNumberOfPieces(information)
        *self._filters, source = list_upstream_algorithms(algorithm, port)
        self._reader: Any = source.GetReader() if hasattr(source, "GetReader") else source
        class_name = self._reader.GetClassName()
        self._format = next((name for name in _READER_FORMATS if name in class_name), None)
        if self._format in _INSPECTED_FORMATS and not hasattr(self._reader, "GetFileName"):
            raise SuperMeshError(
                "The reader's settings cannot be checked, because a script called its "
                "GetClientSideObject before the plugin was loaded. Load the plugin first."
            )
        if self._format:
            self.data = corrections.copy_leaves(self.data)
            self._leaves = list(iterate_leaves(self.data, "input"))
            self._grids: list[vtkDataSet] = [leaf.grid for leaf in self._leaves]
            getattr(self, f"_correct_{self._format.lower()}")()
        if needs_values and len(self._times) > 1 and self._time < self._times[1]:
            self.messages.append(
                f"The reader is at its first time, {self._times[0]:g}. For the final result, at "
                f"time {self._times[-1]:g}, press Last Frame."
            )

    def list_array_hints(self) -> list[str]:
        """Return a sentence for each of the reader's lists in which arrays are switched off."""
        hints = []
        for label, prefix in (("Point Arrays", "PointArray"), ("Cell Arrays", "CellArray")):
            with suppress(AttributeError):
                if names := _list_names(self._reader, prefix, is_enabled=False):
                    hints.append(f"Tick {', '.join(names)} under {label} in the reader.")
        if "Xdmf" in (self._format or "") and not any(
            map(corrections.list_real_arrays, self._grids)
        ):
            hints.append(
                "This XDMF reader gave no arrays. Open the file with another of ParaView's XDMF "
                "readers, or use `supermesh predict`."
            )
        return hints

    def _correct_openfoam(self) -> None:
        reader = self._reader
        if self._needs_values:
            self._check_openfoam_times()
        is_decomposing = getattr(reader, "GetDecomposePolyhedra", bool)() and not self._filters
        if is_decomposing and any(map(corrections.has_decomposed_polyhedra, self._grids)):
            raise MeshError(
                "The OpenFOAM reader has split this mesh's polyhedra. Switch off its advanced "
                "setting Decompose polyhedra."
            )
        for grid in self._grids:
            corrections.remove_point_copies(grid)
        corrections.separate_cell_zones(self._leaves)
        if self._needs_values:
            self._add_openfoam_patches()
        case_directory = Path(reader.GetFileName()).parent
        with suppress(OSError, ValueError):  # the result is valid without its log
            residuals = read_openfoam_residuals(case_directory, self._time)
            arrays.write_field_numbers(self.data, arrays.RESIDUALS, residuals)
        if not reader.GetReadZones() and corrections.has_cell_zones(case_directory):
            self.messages.append(
                "Cell zones are not treated as parts. Switch on Read zones in the OpenFOAM reader."
            )

    def _add_openfoam_patches(self) -> None:
        """Read the patches that are not ticked with a second reader, for their boundary values."""
        reader = self._reader
        names = [n for n in _list_names(reader, "PatchArray", is_enabled=False) if "patch/" in n]
        # Under MPI the ranks' lists differ, and a second reader's collective calls would too.
        can_read = not self._filters and self._piece_count <= 1
        if names and not can_read:
            self.messages.append(
                "Values near the boundary are more accurate with the patches: tick them under "
                "Mesh Regions in the OpenFOAM reader."
            )
        if not names or not can_read:
            return
        patch_reader = reader.NewInstance()
        for setting in (name for name in _OPENFOAM_SETTINGS if hasattr(reader, f"Set{name}")):
            getattr(patch_reader, f"Set{setting}")(getattr(reader, f"Get{setting}")())
        patch_reader.SetCreateCellToPoint(False)
        patch_reader.UpdateInformation()
        patch_reader.DisableAllPatchArrays()
        patch_reader.DisableAllCellArrays()
        for name in names:
            patch_reader.SetPatchArrayStatus(name, 1)
        for name in _list_names(reader, "CellArray", is_enabled=True):
            patch_reader.SetCellArrayStatus(name, 1)
        patch_reader.UpdateTimeStep(self._time)
        paths = {path for path, _ in self._leaves}
        patches = {
            path: grid
            for path, grid in iterate_leaves(patch_reader.GetOutput(), "input")
            if path not in paths and (*path[:-2], "internalMesh") in paths
        }
        index = self.data.GetNumberOfBlocks()
        self.data.SetBlock(index, build_tree(patches))
        self.data.GetMetaData(index).Set(self.data.NAME(), ADDED_BLOCK)

    def _check_openfoam_times(self) -> None:
        case_directory = Path(self._reader.GetFileName()).parent
        information = self._reader.GetOutputInformation(0)  # a filter may have changed the times
        last_time = max(information.Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()) or [0])
        for pattern, remedy in (
            ("processor0/*", "Set Case Type to Decomposed Case in the OpenFOAM reader."),
            ("processors*/*", "The OpenFOAM reader lacks collated files: run reconstructPar."),
        ):
            latest_time = max(map(_parse_time, case_directory.glob(pattern)), default=0)
            if latest_time > last_time:
                message = f"The decomposed case reaches time {latest_time:g}. {remedy}"
                if last_time <= 0:
                    raise SuperMeshError(message)
                self.messages.append(message)
        if last_time <= 0:
            raise SuperMeshError(
                "The OpenFOAM case is unsolved: the reader has only time 0. Run the solver, then "
                "press Refresh in the reader."
            )

    def _correct_ioss(self) -> None:
        reader = self._reader
        self._check_element_sets(reader.GetElementSetSelection().GetNumberOfArraysEnabled())
        fields = reader.GetNodeBlockFieldSelection()
        self._undo_displacements([*map(fields.GetArrayName, range(fields.GetNumberOfArrays()))])
        for grid in self._grids:
            corrections.group_tensors(grid)
        corrections.remove_undefined_arrays(self._grids)
        side_sets = reader.GetSideSetSelection()
        if side_sets.GetNumberOfArrays() and not side_sets.GetNumberOfArraysEnabled():
            self.messages.append("To keep the patches, tick the Side Sets in the Exodus reader.")
        self._check_exodus_is_solved()

    def _correct_exodus(self) -> None:
        reader = self._reader
        self._check_element_sets(len(_list_names(reader, "ElementSetArray", is_enabled=True)))
        self._undo_displacements(_list_names(reader, "PointResultArray"))
        for grid in self._grids:
            corrections.name_tensor_components(grid, _EXODUS_TENSOR_ORDER)
            corrections.group_tensors(grid)
        corrections.remove_undefined_arrays(self._grids)
        self._check_exodus_is_solved()

    def _check_element_sets(self, enabled_count: int) -> None:
        if enabled_count and not self._filters:
            raise MeshError("Element Sets repeat cells: untick them in the Exodus reader.")

    def _check_exodus_is_solved(self) -> None:
        if self._needs_values and self._times == [0] and self._grids:
            fields = [corrections.list_real_arrays(grid) for grid in self._grids]
            if not any(np.any(arrays.view_values(a)) for group in fields for a in group):
                raise SuperMeshError(
                    "The Exodus file is unsolved: the reader has only time 0, with only zeros."
                )

    def _undo_displacements(self, variable_names: Sequence[str]) -> None:
        """Both Exodus readers add the first vector whose name starts with "dis" to the points."""
        names = [name for name in variable_names if name.lower().startswith("dis")]
        if not names or not self._reader.GetApplyDisplacements():
            return
        is_reversible = not getattr(self._reader, "GetHasModeShapes", bool)() and all(
            any(part in algorithm.GetClassName() for part in _POSITION_PRESERVING_FILTERS)
            for algorithm in self._filters
        )
        scale = self._reader.GetDisplacementMagnitude()
        if not all(
            corrections.subtract_displacement(grid, names, scale, is_reversible)
            for grid in self._grids
        ):
            raise MeshError(
                "The mesh is deformed, and SuperMesh needs it undeformed. Switch off Apply "
                "Displacements in the Exodus reader."
            )

    def _correct_cgns(self) -> None:
        if not self._reader.GetLoadBndPatch():
            self.messages.append("To keep the patches, switch on Load Patches in the CGNS reader.")

    def _correct_xdmf3(self) -> None:
        self._correct_xdmf()
        for grid in self._grids:
            corrections.name_tensor_components(grid, _XDMF_TENSOR_ORDER)

    def _correct_xdmf(self) -> None:
        corrections.merge_identical_meshes(self._grids)

    def _correct_pvd(self) -> None:
        corrections.merge_identical_meshes(self._grids)


def _list_names(reader: Any, prefix: str, is_enabled: bool | None = None) -> list[str]:
    """Return the entries of one of the reader's selection lists: all, or those in one state."""
    count = getattr(reader, f"GetNumberOf{prefix}s")()
    names = map(getattr(reader, f"Get{prefix}Name"), range(count))
    get_status = getattr(reader, f"Get{prefix}Status")
    return [name for name in names if is_enabled in (None, bool(get_status(name)))]


def _parse_time(directory: Path) -> float:
    try:
        return float(directory.name)
    except ValueError:
        return 0
