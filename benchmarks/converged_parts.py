"""The parts of converged.py. No constant was chosen on `TEST_PARTS`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from supermesh_core.datasets.cad import (
    Body,
    add_disc,
    add_polygon,
    add_rounded_rectangle,
    fuse_bodies,
    occ,
    select_volumes,
    subtract_bodies,
)
from supermesh_core.datasets.calculix_jobs import Part, Region
from supermesh_core.mesh.cells import Array


def select_plane(axis: int, value: float) -> Region:
    return lambda *coordinates: np.abs(coordinates[axis] - value) < 1e-6


def select_bore(x0: float, y0: float, radius: float) -> Region:
    return lambda x, y, z: np.abs(np.hypot(x - x0, y - y0) - radius) < 1e-6


def select_slab(axis: int, low: float, high: float) -> Region:
    return lambda *coordinates: (coordinates[axis] > low) & (coordinates[axis] < high)


def apply_uniform(*traction: float) -> Callable[[Array, Array], Array]:
    return lambda positions, normals: 0 * positions + traction


def add_rectangle(width: float, height: float) -> Body:
    return [(2, occ.addRectangle(0, 0, 0, width, height))]


def add_revolved(
    corners: Sequence[tuple[float, float]], radii: list[float], turns: float = 1
) -> Body:
    profile = add_polygon(corners, radii)
    body = select_volumes(occ.revolve(profile, 0, 0, 0, 1, 0, 0, 2 * np.pi * turns))
    occ.remove(profile)
    return body


X0, Y0, Z0 = (select_plane(axis, 0) for axis in range(3))
SYMMETRY = [(X0, 1, 1, 0.0), (Y0, 2, 2, 0.0), (Z0, 3, 3, 0.0)]
CLAMP, EVERYWHERE = [(X0, 1, 3, 0.0)], select_slab(0, -np.inf, np.inf)
TENSION = apply_uniform(50, 0, 0)
STEPPED_BAR = [(0, -12), (30, -12), (30, -6), (75, -6), (75, 6), (30, 6), (30, 12), (0, 12)]
SHAFT = [(0, 0), (60, 0), (60, 7), (25, 7), (25, 11), (0, 11)]

DEVELOPMENT_PARTS = {
    "notched strip": Part(
        lambda: subtract_bodies(add_rectangle(40, 15), add_disc(0, 15, 4)),
        4,
        SYMMETRY,
        select_plane(0, 40),
        TENSION,
        EVERYWHERE,
        4,
    ),
    "stepped cantilever": Part(
        lambda: add_polygon(STEPPED_BAR, [0, 0, 2.5, 0, 0, 2.5, 0, 0]),
        6,
        CLAMP,
        select_plane(0, 75),
        apply_uniform(0, 5, 0),
        select_slab(0, 15, 60),
        4.5,
    ),
    "displaced cantilever": Part(
        lambda: add_polygon(STEPPED_BAR, [0, 0, 2.5, 0, 0, 2.5, 0, 0]),
        6,
        [*CLAMP, (select_plane(0, 75), 3, 3, 0.4)],
        None,
        None,
        select_slab(0, 15, 60),
        4.5,
    ),
    "shaft in bending": Part(
        lambda: add_revolved(SHAFT, [0, 0, 0, 2.5, 0, 0]),
        None,
        CLAMP,
        select_plane(0, 60),
        apply_uniform(0, 4, 3),
        select_slab(0, 15, 50),
        5,
    ),
    "elliptical hole": Part(
        lambda: subtract_bodies(add_rectangle(30, 24), [(2, occ.addDisk(0, 0, 0, 8, 4))]),
        3,
        SYMMETRY,
        select_plane(1, 24),
        apply_uniform(0, 50, 0),
        EVERYWHERE,
        3.5,
    ),
    "lug": Part(
        lambda: subtract_bodies(
            add_polygon([(0, -12), (48, -12), (48, 12), (0, 12)], [0, 10, 10, 0]),
            add_disc(35, 0, 6),
        ),
        6,
        CLAMP,
        select_bore(35, 0, 6),
        lambda positions, normals: 60 * normals * normals[..., :1].clip(max=0),
        select_slab(0, 15, 60),
        4,
    ),
    "spinning disc": Part(
        lambda: subtract_bodies(
            occ.intersect(add_disc(0, 0, 60), add_rectangle(70, 70))[0],
            add_disc(0, 0, 10),
            add_disc(24, 24, 7),
        ),
        5,
        SYMMETRY,
        None,
        None,
        EVERYWHERE,
        7,
        "*DLOAD\nALL,CENTRIF,4e6,0,0,0,0,0,1\n",
    ),
    "dimpled block": Part(
        lambda: subtract_bodies(
            [(3, occ.addBox(0, 0, 0, 30, 20, 12))], [(3, occ.addSphere(0, 0, 14, 7))]
        ),
        None,
        SYMMETRY,
        select_plane(0, 30),
        TENSION,
        EVERYWHERE,
        4,
    ),
}

CANTILEVER, SHAFT_PART, STRIP = (
    DEVELOPMENT_PARTS[name] for name in ("stepped cantilever", "shaft in bending", "notched strip")
)
PRESSURE = replace(STRIP, traction=lambda positions, normals: -30 * normals, pressure=30)
# For the error of the networks. All are driven by forces.
CALIBRATION_PARTS = {
    **{name: part for name, part in DEVELOPMENT_PARTS.items() if name != "displaced cantilever"},
    "stepped bar in tension": replace(CANTILEVER, traction=TENSION),
    "stepped plate in bending": replace(CANTILEVER, traction=apply_uniform(0, 0, 2)),
    "thin stepped plate": replace(CANTILEVER, thickness=2.5, traction=apply_uniform(0, 0, 1)),
    "thick stepped plate": replace(CANTILEVER, thickness=12, traction=apply_uniform(0, 0, 4)),
    "shaft in tension": replace(SHAFT_PART, traction=TENSION),
    "shaft in torsion": replace(
        SHAFT_PART, traction=lambda positions, normals: np.cross(normals, positions), torque=2e4
    ),
    "thin holed sheet": replace(
        STRIP,
        profile=lambda: subtract_bodies(add_rectangle(40, 20), add_disc(0, 0, 7)),
        thickness=1,
    ),
    "angle": replace(
        CANTILEVER,
        profile=lambda: add_polygon(
            [(0, 0), (40, 0), (40, 36), (31, 36), (31, 9), (0, 9)], [0, 0, 0, 0, 5, 0]
        ),
        load=select_plane(1, 36),
        traction=apply_uniform(5, 0, 0),
        hot_spot=select_slab(0, 15, 41),
    ),
    "bored block": replace(
        PRESSURE,
        profile=lambda: subtract_bodies(add_rectangle(20, 16), add_disc(0, 0, 7)),
        thickness=10,
        load=select_bore(0, 0, 7),
        cell_size=3,
    ),
    "square duct": replace(
        PRESSURE,
        profile=lambda: subtract_bodies(
            add_rectangle(20, 18), add_rounded_rectangle(0, 0, 12, 10, 4)
        ),
        load=lambda x, y, z: (x < 12.001) & (y < 10.001),
        cell_size=2.5,
    ),
    "hollow sphere": replace(
        PRESSURE,
        profile=lambda: occ.intersect(
            subtract_bodies([(3, occ.addSphere(0, 0, 0, 16))], [(3, occ.addSphere(0, 0, 0, 10))]),
            [(3, occ.addBox(0, 0, 0, 20, 20, 20))],
        )[0],
        thickness=None,
        load=lambda x, y, z: x * x + y * y + z * z < 100.001,
        cell_size=2.5,
    ),
}

TEST_PARTS = {
    "slotted plate": Part(
        lambda: subtract_bodies(add_rectangle(70, 36), add_rounded_rectangle(35, 17, 9, 4, 3, 0.6)),
        5,
        [(X0, 1, 1, 0.0), *SYMMETRY[1:]],
        select_plane(0, 70),
        TENSION,
        EVERYWHERE,
        5,
    ),
    "C-frame": Part(
        lambda: add_polygon(
            [(0, 0), (50, 0), (50, 12), (14, 12), (14, 34), (50, 34), (50, 44), (0, 44)],
            [4, 0, 0, 4, 4, 0, 0, 4],
        ),
        8,
        [(lambda x, y, z: (x > 49.999) & (y < 13), 1, 3, 0.0)],
        lambda x, y, z: (x > 49.999) & (y > 33),
        apply_uniform(0, 6, 1),
        select_slab(0, -1, 35),
        4.5,
    ),
    "pressurised manifold": Part(
        lambda: subtract_bodies(add_rectangle(30, 22), add_disc(0, 0, 9), add_disc(17, 8, 4)),
        6,
        [*SYMMETRY, (select_plane(2, 6), 3, 3, 0.0)],
        select_bore(0, 0, 9),
        lambda positions, normals: -40 * normals,
        EVERYWHERE,
        3.5,
        pressure=40,
    ),
    "gear tooth": Part(
        lambda: add_polygon(
            [(0, -18), (12, -18), (12, -6), (28, -3), (28, 3), (12, 6), (12, 18), (0, 18)],
            [0, 0, 2.5, 0, 0, 2.5, 0, 0],
        ),
        7,
        CLAMP,
        select_plane(0, 28),
        apply_uniform(-10, 25, 0),
        select_slab(0, 6, 22),
        3.5,
    ),
    "stretched ring": Part(
        lambda: subtract_bodies(
            occ.intersect(
                fuse_bodies(add_disc(0, 0, 22), add_rectangle(40, 7)), add_rectangle(50, 50)
            )[0],
            add_disc(0, 0, 16),
        ),
        4,
        [*SYMMETRY, (select_plane(0, 40), 1, 1, 0.05)],
        None,
        None,
        select_slab(0, -1, 10),
        3,
    ),
    "perforated beam under gravity": Part(
        lambda: subtract_bodies(add_rectangle(110, 16), add_disc(22, 9.5, 4.5)),
        5,
        CLAMP,
        None,
        None,
        select_slab(0, 12, 40),
        4.5,
        "*DLOAD\nALL,GRAV,9.81e6,0,-1,0\n",
    ),
    "grooved shaft in torsion": Part(
        lambda: subtract_bodies(
            [(3, occ.addCylinder(0, 0, 0, 44, 0, 0, 10))],
            [(3, occ.addTorus(22, 0, 0, 10, 3, zAxis=[1, 0, 0]))],
        ),
        None,
        CLAMP,
        select_plane(0, 44),
        lambda positions, normals: np.cross(normals, positions),
        select_slab(0, 10, 34),
        4.5,
        torque=5e4,
    ),
    "cross-drilled shaft": Part(
        lambda: subtract_bodies(
            [(3, occ.addCylinder(0, 0, 0, 56, 0, 0, 10))],
            [(3, occ.addCylinder(28, 0, -15, 0, 0, 30, 3))],
        ),
        None,
        CLAMP,
        select_plane(0, 56),
        apply_uniform(40, 0, 2),
        select_slab(0, 14, 42),
        4.5,
    ),
    "vessel head": Part(
        lambda: add_revolved(
            [(0, 16), (30, 16), (30, 0), (35, 0), (35, 20), (0, 20)], [0, 3, 0, 0, 5, 0], 0.25
        ),
        None,
        SYMMETRY,
        lambda x, y, z: (x < 30.001) & (np.hypot(y, z) < 16.001),
        lambda positions, normals: -10 * normals,
        EVERYWHERE,
        3.5,
    ),
    "tapered pin": Part(
        lambda: add_revolved(
            [(0, 0), (45, 0), (45, 4), (14, 7), (12, 14), (0, 14)], [0, 0, 0, 3, 0, 0], 0.25
        ),
        None,
        SYMMETRY,
        select_plane(0, 45),
        apply_uniform(20, 0, 0),
        select_slab(0, 5, 22),
        3.5,
    ),
}
