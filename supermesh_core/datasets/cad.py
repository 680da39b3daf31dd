"""Primitives and Boolean operations in gmsh's OpenCASCADE kernel."""

from __future__ import annotations

from collections.abc import Sequence

import gmsh
import numpy as np

from supermesh_core.mesh.cells import Array

Body = list[tuple[int, int]]  # the dimension and tag of each gmsh entity
occ = gmsh.model.occ
_MAX_HALF_ANGLE = 1.5  # radians; a straighter corner is not rounded
_MAX_FILLET_FRACTION = 0.42  # of the shorter adjacent side


def add_polygon(corners: Sequence[Sequence[float]] | Array, radii: Sequence[float] | Array) -> Body:
    """Add a polygon whose `corners` are rounded by `radii`, as far as its sides allow."""
    positions = np.pad(np.array(corners, float), ((0, 0), (0, 1)))
    arc_ends, curves = [], []
    for corner, previous_corner, next_corner, radius in zip(
        positions, np.roll(positions, 1, 0), np.roll(positions, -1, 0), radii, strict=True
    ):
        sides = np.array([previous_corner - corner, next_corner - corner])
        lengths = np.linalg.norm(sides, axis=1)
        backward, forward = sides / lengths[:, None]
        half_angle = np.arccos((backward @ forward).clip(-1, 1)) / 2
        if not radius or half_angle > _MAX_HALF_ANGLE:
            arc_ends.append([occ.addPoint(*corner)] * 2)
            continue
        setback = min(radius / np.tan(half_angle), _MAX_FILLET_FRACTION * lengths.min())
        arc_ends.append([occ.addPoint(*(corner + setback * side)) for side in (backward, forward)])
        centre_offset = (backward + forward) * setback / (2 * np.cos(half_angle) ** 2)
        centre = occ.addPoint(*(corner + centre_offset))
        curves.append(occ.addCircleArc(arc_ends[-1][0], centre, arc_ends[-1][1]))
        occ.remove([(0, centre)])
    curves += [occ.addLine(arc_ends[index - 1][1], ends[0]) for index, ends in enumerate(arc_ends)]
    return [(2, occ.addPlaneSurface([occ.addCurveLoop(curves)]))]


def add_disc(x: float, y: float, radius: float) -> Body:
    return [(2, occ.addDisk(x, y, 0, radius, radius))]


def add_rounded_rectangle(
    x: float, y: float, half_length: float, half_width: float, radius: float, angle: float = 0
) -> Body:
    """Add a rectangle with its centre at (`x`, `y`), rotated by `angle` radians."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (half_length, half_width)
    body = add_polygon(corners, [radius] * 4)
    occ.rotate(body, 0, 0, 0, 0, 0, 1, angle)
    occ.translate(body, x, y, 0)
    return body


def subtract_bodies(body: Body, *tools: Body) -> Body:
    return list(occ.cut(body, [entity for tool in tools for entity in tool])[0]) if tools else body


def fuse_bodies(body: Body, *others: Body) -> Body:
    return list(occ.fuse(body, [entity for other in others for entity in other])[0])


def extrude_profile(profile: Body, bottom: float, top: float) -> Body:
    """Return the solid between the heights `bottom` and `top` above `profile`."""
    occ.translate(profile, 0, 0, bottom)
    return select_volumes(occ.extrude(profile, 0, 0, top - bottom))


def select_volumes(entities: Body) -> Body:
    return [(dimension, tag) for dimension, tag in entities if dimension == 3]


def get_bounds(body: Body) -> Array:
    """Return the minimum and maximum coordinates of the first entity, shape (2, 3)."""
    return np.reshape(occ.getBoundingBox(*body[0]), (2, 3))
