"""Generate a transonic study on one pair of meshes: NACA 0012 in inviscid flow, solved by SU2.

    python benchmarks/aerofoil.py DIRECTORY

It needs `SU2_CFD` on the path, and writes `study/` and `test/` for `benchmarks/trust.py`.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import gmsh
import numpy as np
from scipy.stats import qmc

from supermesh_core.datasets.meshing import open_gmsh_session
from supermesh_core.datasets.programs import run_program

_SIZE_FACTORS = {"coarse": 1, "fine": 0.26}  # 567 and 5,401 points
_MIN_PARAMETERS, _MAX_PARAMETERS = (0.4, -2), (0.72, 7)  # Mach number; incidence in degrees
_SPLITS = [("study", 2)] * 20 + [("study", 1)] * 40 + [("test", 2)] * 12  # with the level count
_SETTINGS = {
    "SOLVER": "EULER",
    "MARKER_EULER": "( aerofoil )",
    "MARKER_FAR": "( farfield )",
    "CFL_NUMBER": 20,
    "CFL_ADAPT": "YES",
    "CFL_ADAPT_PARAM": "(0.3, 1.5, 10, 1000)",
    "ITER": 250,
    "CONV_NUM_METHOD_FLOW": "JST",
    "TIME_DISCRE_FLOW": "EULER_IMPLICIT",
    "LINEAR_SOLVER_PREC": "ILU",
    "LINEAR_SOLVER_ITER": 8,
    "LINEAR_SOLVER_ERROR": 0.05,
    "CONV_FIELD": "REL_RMS_DENSITY",
    "CONV_RESIDUAL_MINVAL": -4.5,
    "OUTPUT_FILES": "(PARAVIEW)",
    "VOLUME_FILENAME": "flow",
}


def write_mesh(path: Path, size_factor: float) -> None:
    """Mesh a circle of 20 chords around the aerofoil with triangles."""

    def compute_cell_size(_dimension: int, _tag: int, x: float, y: float, *_: float) -> float:
        distances = np.hypot([x - np.clip(x, 0, 1), x, x - 1], [max(abs(y) - 0.05, 0), y, y])
        return float(size_factor * min([0.055, 0.014, 0.025] + 0.42 * distances))

    geometry, x = gmsh.model.geo, (1 - np.cos(np.linspace(0, np.pi, 60)[1:-1])) / 2
    y = 0.6 * (0.2969 * x**0.5 - 0.126 * x - 0.3516 * x**2 + 0.2843 * x**3 - 0.1036 * x**4)
    with open_gmsh_session():
        nose = geometry.addPoint(0, 0, 0, 0.012 * size_factor)
        tail = geometry.addPoint(1, 0, 0, 0.025 * size_factor)
        upper, lower = (
            geometry.addSpline([nose, *map(geometry.addPoint, x, sign * y, 0 * x), tail])
            for sign in (1, -1)
        )
        centre, angles = geometry.addPoint(0.5, 0, 0), np.arange(4) * np.pi / 2
        corners = [geometry.addPoint(0.5 + 20 * np.cos(a), 20 * np.sin(a), 0) for a in angles]
        arcs = [geometry.addCircleArc(corners[i], centre, corners[i - 3]) for i in range(4)]
        surface = geometry.addPlaneSurface([*map(geometry.addCurveLoop, (arcs, [upper, -lower]))])
        geometry.synchronize()
        gmsh.model.addPhysicalGroup(1, [upper, lower], name="aerofoil")
        gmsh.model.addPhysicalGroup(1, arcs, name="farfield")
        gmsh.model.addPhysicalGroup(2, [surface], name="fluid")
        gmsh.option.setNumber("Mesh.MeshSizeExtendFromBoundary", 0)
        gmsh.model.mesh.setSizeCallback(compute_cell_size)
        gmsh.model.mesh.generate(2)
        gmsh.write(str(path))


def generate_study(output_directory: Path, work_directory: Path) -> None:
    for level, size_factor in _SIZE_FACTORS.items():
        write_mesh(work_directory / f"{level}.su2", size_factor)
    samples = qmc.Halton(2, seed=0).random(len(_SPLITS))
    for index, (mach, incidence) in enumerate(qmc.scale(samples, _MIN_PARAMETERS, _MAX_PARAMETERS)):
        split, level_count = _SPLITS[index]
        for level in list(_SIZE_FACTORS)[:level_count]:
            settings = {"MACH_NUMBER": mach, "AOA": incidence, "MESH_FILENAME": f"{level}.su2"}
            lines = (f"{key}= {value}\n" for key, value in (_SETTINGS | settings).items())
            (work_directory / "case.cfg").write_text("".join(lines))
            run_program(["SU2_CFD", "case.cfg"], work_directory)
            directory = output_directory / split / level
            directory.mkdir(parents=True, exist_ok=True)
            shutil.move(work_directory / "flow.vtu", directory / f"case_{index:03d}.vtu")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        generate_study(Path(sys.argv[1]), Path(temporary_directory))
