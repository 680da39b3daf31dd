"""Setting up and running OpenFOAM cases. Tutorials are read from the installed package."""

from __future__ import annotations

import gzip
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv

from supermesh_core.datasets.programs import create_dependency_error, find_program, run_program
from supermesh_core.grids.conversion import extract_volume
from supermesh_core.io.results import ResultFile
from supermesh_core.mesh.cells import Array

_DEBIAN_PACKAGES = "openfoam openfoam-examples"


class FoamCase:
    """The OpenFOAM case in `directory`. File names are relative to it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        installation = find_program("blockMesh", _DEBIAN_PACKAGES).resolve().parents[1]
        self._data_directory = installation / "share"

    def copy_tutorial(self, name: str) -> None:
        """Copy a tutorial case or a geometry file, decompressing what Debian has compressed."""
        default_directory = self._data_directory / "doc/openfoam-examples/examples"
        source = Path(os.environ.get("FOAM_TUTORIALS", default_directory)) / name
        if not source.exists():
            raise create_dependency_error(f"OpenFOAM's tutorial {name}", _DEBIAN_PACKAGES)
        if source.is_file():
            relative_paths = {source: Path("constant/triSurface", source.name)}
        else:
            files = filter(Path.is_file, source.rglob("*"))
            relative_paths = {file: file.relative_to(source) for file in files}
        for file, relative_path in relative_paths.items():
            target = self.directory / str(relative_path).removesuffix(".gz").replace("0.orig", "0")
            target.parent.mkdir(parents=True, exist_ok=True)
            content = file.read_bytes()
            target.write_bytes(gzip.decompress(content) if file.suffix == ".gz" else content)

    def write_dictionary(
        self, name: str, entries: Mapping[str, Any], class_name: str = "dictionary"
    ) -> None:
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        header = {"version": 2.0, "format": "ascii", "class": class_name, "object": path.name}
        path.write_text(_format_entries({"FoamFile": header, **entries}))

    def override_entries(self, name: str, entries: Mapping[str, Any]) -> None:
        """Append `entries` to a file. OpenFOAM merges a repeated entry into the earlier one."""
        with (self.directory / name).open("a") as stream:
            stream.write(f"\n{_format_entries(entries)}")

    def write_block_mesh(
        self,
        vertices: Array,
        thickness: float,
        blocks: Mapping[tuple[int, ...], tuple[int, int, Any, Any]],
        patches: Mapping[str, Sequence[tuple[int, int]]],
        arcs: Mapping[tuple[int, int], Array] | None = None,
    ) -> None:
        """Write the `blockMeshDict` of a mesh that is one cell thick along z.

        Parameters
        ----------
        vertices, thickness
            The x and y coordinates, shape (vertices, 2), and the extent along z.
        blocks
            Maps four vertex indices to two cell counts and two gradings.
        patches
            The edges of each patch. A name that ends in `Wall` makes it a wall.
        arcs
            An intermediate point for each curved edge.
        """
        offset, z_values = len(vertices), (-thickness / 2, thickness / 2)
        entries = {
            "vertices": [(x, y, z) for z in z_values for x, y in vertices],
            "blocks": [
                f"hex {_format_value([*corners, *np.add(corners, offset)])} "
                f"({x_count} {y_count} 1) simpleGrading {_format_value([*gradings, 1])}"
                for corners, (x_count, y_count, *gradings) in blocks.items()
            ],
            "edges": [
                f"arc {start + offset * layer} {end + offset * layer} {_format_value([*point, z])}"
                for (start, end), point in (arcs or {}).items()
                for layer, z in enumerate(z_values)
            ],
            "defaultPatch": {"name": "frontAndBack", "type": "empty"},
            "patches": [
                f"{'wall' if name.endswith('Wall') else 'patch'} {name} "
                + _format_value(
                    [(start, end, end + offset, start + offset) for start, end in edges]
                )
                for name, edges in patches.items()
            ],
        }
        self.write_dictionary("system/blockMeshDict", entries)

    def run_application(self, name: str, *options: str) -> str:
        """Run a solver or utility in the case, and return its log."""
        return run_program(
            [find_program(name, _DEBIAN_PACKAGES), *options, "-noFunctionObjects"],
            self.directory,
            WM_PROJECT_DIR=str(self._data_directory / "openfoam"),
        )

    def read_frames(self, field_names: Sequence[str], count: int = 1) -> list[pv.UnstructuredGrid]:
        """Return the last `count` time steps, with only the cell arrays `field_names`."""
        result_file, frames = ResultFile(self.directory / "system/controlDict"), []
        for index in range(len(result_file.times))[-count:]:
            volume = pv.wrap(extract_volume(result_file.read_data(index), "solved"))
            arrays = {name: volume.cell_data[name] for name in field_names}
            frames.append(build_cell_grid(volume, arrays))
        return frames


def build_cell_grid(mesh: pv.UnstructuredGrid, arrays: Mapping[str, Array]) -> pv.UnstructuredGrid:
    """Return the structure of `mesh` with only the cell `arrays`, in single precision."""
    grid = pv.UnstructuredGrid()
    grid.copy_structure(mesh)
    grid.cell_data.update({name: np.array(values, np.float32) for name, values in arrays.items()})
    return grid


@contextmanager
def create_temporary_case() -> Iterator[FoamCase]:
    with tempfile.TemporaryDirectory() as directory:
        yield FoamCase(Path(directory))


def format_uniform(value: Any) -> str:
    return f"uniform {_format_value(value)}"


def _format_entries(entries: Mapping[str, Any]) -> str:
    return "".join(
        f"{key} {{\n{_format_entries(value)}}}\n"
        if isinstance(value, Mapping)
        else f"{key} {_format_value(value)};\n"
        for key, value in entries.items()
    )


def _format_value(value: Any) -> str:
    is_list = isinstance(value, (list, tuple, np.ndarray))
    return f"({' '.join(map(_format_value, value))})" if is_list else str(value)
