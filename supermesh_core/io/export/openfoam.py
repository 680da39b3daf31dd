"""A new OpenFOAM case, which starts from a prediction."""

from __future__ import annotations

import gzip
import os
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkDataObject, vtkDataSet

from supermesh_core.errors import FieldError, FileError, prefix_errors
from supermesh_core.grids import arrays
from supermesh_core.grids.conversion import convert_grid
from supermesh_core.io.export.initial_values import clip_values, reconcile_dissipation
from supermesh_core.io.export.openfoam_field import initialise_field
from supermesh_core.io.formats.openfoam import OpenFoamReader, blocks
from supermesh_core.io.formats.openfoam.dictionary import find_file, open_file
from supermesh_core.io.formats.openfoam.layout import (
    PREDICTION_RECORD,
    Layout,
    Piece,
    list_field_classes,
    read_polymesh,
    report_damage,
)
from supermesh_core.io.formats.validation import translate_read_errors
from supermesh_core.io.results import find_result_file
from supermesh_core.mesh.cells import Array
from supermesh_core.storage.directories import check_output_directory, write_directory

if TYPE_CHECKING:
    from supermesh_core.model.result import PredictionResult

_QUOTED_PATH_ROOT = re.compile(rb'"(?:\.\./|\$\{?FOAM_CASE\}?/|<case>/)*([^/"\n]+)')
_PARENT_INCLUDE = re.compile(
    rb'(#(?:s?include|includeIfPresent)\s+")(\$\{?FOAM_CASE\}?/|<case>/)?(\.\./[^"\n]+)'
)
_RESULT_NAME = re.compile(r"processor.*|postProcessing|VTK|[-.\d].*")
_MAX_DICTIONARY_BYTES = 1 << 20


class CaseTemplate:
    """The mesh, dictionaries and initial conditions of an OpenFOAM case. It is only read.

    Raises
    ------
    FileError
        If `path` is not such a case, or lacks a reconstructed mesh or its initial conditions.
    """

    def __init__(self, path: Path | None) -> None:
        file = find_result_file(path) if path and path.exists() else None
        if file is None or not OpenFoamReader.accepts_file(file):
            raise FileError(
                f"--format openfoam needs a case as --fine-mesh; it is {path or 'missing'}."
            )
        self.directory = OpenFoamReader(file).case_directory
        with prefix_errors(f"Cannot make a case from {path}"), translate_read_errors():
            layout = Layout((Piece(self.directory),))
            self._check_mesh(layout)
            self._initial_directory, regions = self._find_initial_conditions(layout)
            self._start_name = self._read_start_name()
            # A mesher writes a time for each stage. Points that a solver has moved are results.
            self._mesh_files = {
                region: layout.find_mesh_files(layout.pieces[0], time, region)
                for region in regions
                for time in [self._find_mesh_time(layout, region)]
            }
            self._meshes = {r: read_polymesh(files, 0) for r, files in self._mesh_files.items()}

    def build_mesh(self) -> vtkDataObject:
        """Return the regions and patches to predict on, with the cells in the solver's order."""
        return blocks.build_case({r: ([mesh], [{}], []) for r, mesh in self._meshes.items()})

    def check_output(self, path: Path) -> None:
        """Raise FileError if a case may not be written to `path`."""
        if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.directory)):
            raise FileError(f"Cannot write {path}: it is in the fine case, which is never changed.")
        check_output_directory(path, f"*/{PREDICTION_RECORD}")

    def write_case(self, result: PredictionResult, path: Path) -> list[str]:
        """Write the case `path` from a prediction on `build_mesh()`; return lines for the user."""
        self.check_output(path)
        with write_directory(path, f"{self._start_name}/{PREDICTION_RECORD}") as case:
            self._copy_inputs(case)
            return self._write_fields(result, case / self._start_name)

    def _check_mesh(self, layout: Layout) -> None:
        # Meshing in parallel leaves only the background mesh in the case directory.
        is_refined = any(self.directory.glob("processor*/*/polyMesh/cellLevel*"))
        if not layout.regions or is_refined > any(self.directory.glob("*/polyMesh/cellLevel*")):
            raise FileError(
                "constant/polyMesh lacks its mesh. Run the mesher or, if the mesh is in the "
                "processor directories, reconstructParMesh -constant."
            )

    def _find_initial_conditions(self, layout: Layout) -> tuple[Path, list[str]]:
        """Return the first directory with fields that no solver wrote, and its regions."""
        for name in (*layout.time_names.values(), "0.orig", "0.org"):
            directory = self.directory / name
            regions = [region for region in layout.regions if _list_fields(directory / region)]
            is_solved = find_file(directory / "uniform/time") and name != "0"
            if regions and not is_solved:
                return directory, [region for region in regions if region] or [""]
        raise FileError("it has no initial conditions: the directory 0 or 0.orig is missing.")

    def _find_mesh_time(self, layout: Layout, region: str) -> float:
        times = [
            time
            for time, name in layout.time_names.items()
            if name == self._initial_directory.name
            or find_file(self.directory / name / region / "polyMesh/faces")
        ]
        return max(times, default=0)

    def _read_start_name(self) -> str:
        """Return the name of the time directory that the solver reads first."""
        control_file = self.directory / "system/controlDict"
        with report_damage(control_file):
            control = open_file(control_file).read_entries()
            if control.get("startFrom") == ["startTime"]:
                return f"{float(control['startTime'][0]):g}"
        return re.sub(r"\.ori?g$", "", self._initial_directory.name)

    def _copy_inputs(self, case: Path) -> None:
        def copy(source: Path, target: Path, *excluded: str) -> None:
            if source.is_file() and source.stat().st_size < _MAX_DICTIONARY_BYTES:
                target.write_bytes(self._read_with_absolute_includes(source))
            elif source.is_file():
                shutil.copyfile(source, target)
            elif source.is_dir():  # shutil.copytree would preserve read-only permissions
                target.mkdir(parents=True, exist_ok=True)
                for child in source.iterdir():
                    if child.name.removesuffix(".gz") not in excluded:
                        copy(child, target / child.name, *excluded)

        # A solver reads phi if it exists, and potentialFoam's would contradict the new velocity.
        initial_exclusions = "polyMesh", "uniform", "phi", "Uf"
        copy(self._initial_directory, case / self._start_name, *initial_exclusions)
        for name in ("system", "constant"):
            copy(self.directory / name, case / name)
        for region, files in self._mesh_files.items():
            mesh_directory = case / "constant" / region / "polyMesh"
            for source in dict.fromkeys(file.parent for file in files if file):
                if not source.is_relative_to(self.directory / "constant"):
                    for file in source.iterdir():  # OpenFOAM prefers a file to its gzipped form
                        (mesh_directory / file.name.removesuffix(".gz")).unlink(missing_ok=True)
                    copy(source, mesh_directory)
        pending = list(case.rglob("*"))
        while pending:  # other files of the case are copied if a dictionary names them
            file = pending.pop()
            if file.is_file() and file.stat().st_size < _MAX_DICTIONARY_BYTES:
                names = set(map(os.fsdecode, _QUOTED_PATH_ROOT.findall(file.read_bytes())))
                for name in names.intersection(path.name for path in self.directory.iterdir()):
                    if not (_RESULT_NAME.fullmatch(name) or (case / name).exists()):
                        copy(self.directory / name, case / name)
                        pending += [case / name, *(case / name).rglob("*")]
        (case / "case.foam").touch()

    def _read_with_absolute_includes(self, file: Path) -> bytes:
        """Return the content of `file`, with absolute paths for includes from outside the case."""

        def convert_path(match: re.Match[bytes]) -> bytes:
            base = self.directory if match[2] else file.parent
            included = Path(os.path.normpath(base / os.fsdecode(match[3])))
            if included.is_relative_to(self.directory):
                return match[0]
            return match[1] + os.fsencode(included.as_posix())

        return _PARENT_INCLUDE.sub(convert_path, file.read_bytes())

    def _write_fields(self, result: PredictionResult, directory: Path) -> list[str]:
        patches = convert_grid(result.build_blocks(), "fine").patches
        coarse, fields = map(_read_cell_values, (result.inputs.solution.volume, result.split_grid))
        adjusted = reconcile_dissipation(fields, coarse)
        fields |= adjusted
        written, unchanged, clipped, start = set(), set(), set(), 0
        for region, mesh in self._meshes.items():
            rows, start = slice(start, start + mesh.cell_count), start + mesh.cell_count
            patch_fields = {
                name: _read_cell_values(patch)
                for name in mesh.patches
                if (patch := patches.get(f"{region}/{name}", patches.get(name))) is not None
                and patch.GetNumberOfCells() == len(mesh.get_face_indices(name))
            }
            for name, file in _list_fields(directory / region).items():
                if name not in fields or not np.isfinite(fields[name][rows]).all():
                    unchanged.add(name)
                    continue
                values = clip_values(name, fields[name][rows], coarse)
                if not np.array_equal(values, fields[name][rows]):
                    clipped.add(name)
                patch_values = {
                    patch_name: clip_values(name, patch[name], coarse)
                    for patch_name, patch in patch_fields.items()
                    if name in patch
                }
                with report_damage(self._initial_directory / region / file.name):
                    content = initialise_field(open_file(file), mesh, values, patch_values)
                file.write_bytes(gzip.compress(content, 1) if file.suffix == ".gz" else content)
                written.add(name)
        if not written:
            raise FieldError(
                f"The prediction has none of the fields in {self._initial_directory}: "
                f"{', '.join(sorted(unchanged))}."
            )
        unused = {name for name in fields if not name.endswith(arrays.BAND)} - written
        groups = {
            "Initialised": written,
            "Combined with the predicted k and nut": written & adjusted.keys(),
            "Clipped to the range that the solver needs": clipped,
            "Unchanged, as the coarse run lacks them": unchanged - written,
            "Left out, as the fine case has no initial conditions for them": unused,
        }
        return [f"{text}: {', '.join(sorted(names))}." for text, names in groups.items() if names]


def _list_fields(directory: Path) -> dict[str, Path]:
    """Return the file of each volume field in `directory`, without those of the mesher."""
    return {
        name: file
        for name, class_name in list_field_classes(directory).items()
        if re.fullmatch(r"vol\w+Field", class_name)
        and name not in blocks.MESHING_FIELDS
        and (file := find_file(directory / name))
    }


def _read_cell_values(grid: vtkDataSet) -> dict[str, Array]:
    """Return the cell arrays in OpenFOAM's component order."""
    return {
        name: values[:, [0, 3, 5, 1, 4, 2]] if values.shape[1] == 6 else values
        for name, array in arrays.get_arrays(grid, "cell").items()
        for values in [arrays.copy_values(array)]
    }
