"""The steps of an OpenFOAM case, and the regions and fields that each one holds."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.errors import FileError
from supermesh_core.grids.residuals import read_openfoam_residuals
from supermesh_core.io.formats.openfoam import blocks
from supermesh_core.io.formats.openfoam.dictionary import find_file, open_file
from supermesh_core.io.formats.openfoam.fields import FoamField, add_periodic_values, read_field
from supermesh_core.io.formats.openfoam.layout import (
    PREDICTION_RECORD,
    Layout,
    Piece,
    find_layouts,
    read_polymesh,
    report_damage,
)
from supermesh_core.io.formats.openfoam.polymesh import PolyMesh
from supermesh_core.io.formats.protocol import ResultMetadata, ResultReader, build_time_steps

_STEADY_SCHEMES = {"steadyState", "localEuler", "CoEuler", "SLTS"}


class OpenFoamReader(ResultReader):
    """Returns a leaf for each region, and the block `boundary` with a leaf for each patch."""

    suffixes = (".foam", ".openfoam")
    needs_isolation = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._mesh_cache: dict[str, tuple[object, list[PolyMesh]]] = {}  # by region: files, meshes

    @classmethod
    def accepts_file(cls, path: Path) -> bool:
        return path.name == "controlDict" or super().accepts_file(path)

    @classmethod
    def find_case_file(cls, directory: Path) -> Path | None:
        control_file = directory / "system/controlDict"
        return control_file if control_file.is_file() else None

    @property
    def case_directory(self) -> Path:
        path = Path(os.path.normpath(self.path.absolute()))
        return path.parents[1] if path.name == "controlDict" else path.parent

    def get_case_name(self) -> str:
        """Every case may have a `case.foam`, so its directory names it."""
        return self.case_directory.name

    def read_metadata(self) -> ResultMetadata:
        times = list(self._steps)
        if self._is_solved:
            is_steady = all(_is_steady(self.case_directory, region) for region in self._regions)
            return ResultMetadata(build_time_steps(times), is_steady=is_steady, may_march=True)
        reason = f"it has only time {times[0]:g}" if times else "it has no time with fields"
        if self._predicted_times:
            reason = "its initial values are SuperMesh's prediction; run the solver first"
        return ResultMetadata(build_time_steps(times), unsolved_reason=reason)

    def read_residuals(self) -> dict[str, float]:
        if not self.read_metadata().is_steady:
            return {}
        return read_openfoam_residuals(self.case_directory, max(self._steps))

    def read_step(self, step_index: int) -> vtkDataObject:
        if self._is_solved:
            time, layout = list(self._steps.items())[step_index]
            self._check_time_is_complete(step_index)
        else:
            time, layout = min(self._steps, default=0), self._primary_layout
        mesh_time = time if self._is_solved else math.inf  # a mesher writes a time for each stage
        regions = {}
        for region in self._regions:
            meshes = self._read_meshes(layout, mesh_time, region)
            regions[region] = meshes, *self._read_fields(layout, time, region, meshes)
        if step_index >= len(self._steps) - 1:  # a study keeps its readers
            self._mesh_cache.clear()
        return blocks.build_case(regions)

    @cached_property
    def _layouts(self) -> dict[Layout, dict[float, set[tuple[str, str]]]]:
        """For each layout and each time with a solution: its (region, field name) pairs."""
        layouts = {
            layout: {
                time: names
                for time in layout.time_names
                if time not in self._predicted_times
                and (
                    names := {
                        (region, name)
                        for region in layout.regions
                        for name, class_name in layout.list_fields(time, region).items()
                        if class_name.startswith("vol") and name not in blocks.MESHING_FIELDS
                    }
                )
            }
            for layout in find_layouts(self.case_directory)
        }
        if not layouts:
            raise FileError("it has no mesh: constant/polyMesh/faces is missing.")
        return layouts

    @cached_property
    def _predicted_times(self) -> set[float]:
        """The times that hold SuperMesh's initial values, which are no result of the solver."""
        time_names = Layout((Piece(self.case_directory),)).time_names
        return {
            time
            for time, name in time_names.items()
            if (self.case_directory / name / PREDICTION_RECORD).is_file()
        }

    @cached_property
    def _primary_layout(self) -> Layout:
        """The layout with the latest time, then the most fields; else the reconstructed one."""

        def rank_layout(layout: Layout) -> tuple[float, int, bool]:
            fields = self._layouts[layout]
            time = max(fields, default=0)
            # Meshing in parallel leaves only the background mesh in the case directory.
            is_refined = any(layout.pieces[0].directory.glob("*/polyMesh/cellLevel*"))
            return (time, len(fields[time]), False) if time else (0, 0, is_refined)

        return max(self._layouts, key=rank_layout)

    @cached_property
    def _steps(self) -> dict[float, Layout]:
        """The layout to read at each time. Often only the last time is reconstructed."""
        layouts = sorted(self._layouts, key=lambda layout: layout == self._primary_layout)
        steps = {time: layout for layout in layouts for time in self._layouts[layout]}
        return dict(sorted(steps.items()))

    @property
    def _is_solved(self) -> bool:
        return len(self._steps) > 1 or any(time > 0 for time in self._steps)

    @cached_property
    def _regions(self) -> list[str]:
        """Splitting a mesh into regions leaves the whole mesh behind, with no solution."""
        if self._is_solved:
            return sorted(
                {
                    region
                    for time, layout in list(self._steps.items())[-2:]
                    for region, _ in self._layouts[layout][time]
                    if time > 0 or time == max(self._steps)
                }
            )
        return [region for region in self._primary_layout.regions if region] or [""]

    def _check_time_is_complete(self, step_index: int) -> None:
        """Refuse the last time if the solver stopped while writing it."""
        if not 0 < step_index == len(self._steps) - 1:
            return
        times = list(self._steps)
        first, previous, last = (self._layouts[self._steps[t]][t] for t in (times[0], *times[-2:]))
        layout = self._steps[times[-1]]
        directory = layout.pieces[0].directory / layout.time_names[times[-1]]
        # The initial time may hold unused fields, and a later one those of post-processing.
        is_subset = step_index > 1 and last < previous and layout == self._steps[times[-2]]
        missing = [
            Path(*key).as_posix()
            for key in sorted(previous - last)
            if find_file(directory.joinpath(*key)) or (is_subset and key in first)
        ]
        if missing:
            raise FileError(
                f"time {times[-1]:g} is cut short: it lacks {', '.join(missing)}. Delete "
                f"{directory}, or select step {step_index - 1} (time {times[-2]:g})."
            )

    def _read_meshes(self, layout: Layout, time: float, region: str) -> list[PolyMesh]:
        files = {piece: layout.find_mesh_files(piece, time, region) for piece in layout.pieces}
        cached_files, meshes = self._mesh_cache.get(region, (None, []))
        if files != cached_files:
            meshes = [read_polymesh(paths, piece.block_index) for piece, paths in files.items()]
            self._mesh_cache[region] = files, meshes
        ranks = [
            int(patch["neighbProcNo"][0])
            for mesh in meshes
            for patch in mesh.patches.values()
            if "neighbProcNo" in patch
        ]
        if max(ranks, default=0) >= len(meshes):
            raise FileError(
                f"it was decomposed for at least {max(ranks) + 1} processors, and has the data "
                f"of {len(meshes)}. Give the case with all of its processor directories."
            )
        return meshes

    def _read_fields(
        self, layout: Layout, time: float, region: str, meshes: list[PolyMesh]
    ) -> tuple[list[dict[str, FoamField]], list[str]]:
        """Return the fields of each piece, and "NAME: cause" for those that are left out."""
        omitted = []
        fields: dict[str, list[FoamField]] = {}
        for name, class_name in layout.list_fields(time, region).items():
            if class_name.startswith("surface"):
                omitted.append(f"{name}: it holds values on faces, such as fluxes")
                continue
            try:
                fields[name] = [
                    _read_piece_field(
                        piece.directory / layout.time_names[time] / region / name,
                        piece.block_index,
                        mesh,
                    )
                    for piece, mesh in zip(layout.pieces, meshes, strict=True)
                ]
                add_periodic_values(meshes, fields[name])
            except FileError as error:
                # Initial fields may hold code, or belong to an earlier mesh.
                if time > 0 or (self._is_solved and time > min(self._steps)):
                    raise
                cause = error.__cause__ or error
                omitted.append(f"{name}: its initial values cannot be read ({cause})")
        return [{name: fields[name][i] for name in fields} for i in range(len(meshes))], omitted


def _is_steady(case_directory: Path, region: str) -> bool:
    """Whether the region's schemes omit the physical time derivative, first or second."""
    paths = (find_file(case_directory / "system" / name / "fvSchemes") for name in (region, ""))
    if (path := next(filter(None, paths), None)) is None:
        return False
    with suppress(FileError), report_damage(path):  # unknown syntax here leaves the result valid
        entries = open_file(path).read_entries()
        for key in ("ddtSchemes", "d2dt2Schemes"):
            schemes = [items for items in entries.get(key, {}).values() if items != ["none"]]
            if schemes and all(_STEADY_SCHEMES.intersection(map(str, s)) for s in schemes):
                return True
    return False


def _read_piece_field(path: Path, block_index: int, mesh: PolyMesh) -> FoamField:
    if (file := find_file(path)) is None:
        raise FileError(f"the time is cut short: {path} is missing.")
    with report_damage(file):
        return read_field(open_file(file, block_index), mesh)
