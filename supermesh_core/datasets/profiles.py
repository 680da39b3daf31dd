"""Random 2D profiles of about unit size, by family.

The order of the draws from `rng` defines the data sets, so it must not change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import gmsh
import numpy as np
from numpy.random import Generator

from supermesh_core.datasets.cad import (
    Body,
    add_disc,
    add_polygon,
    add_rounded_rectangle,
    fuse_bodies,
    get_bounds,
    occ,
    subtract_bodies,
)
from supermesh_core.mesh.cells import Array

OpeningType = Literal["hole", "slot", "any"]


def add_opening(
    rng: Generator, x: float, y: float, radius: float, opening_type: OpeningType = "any"
) -> Body:
    """Add the tool for a circular or elliptic hole or a slot, within `radius` of (`x`, `y`)."""
    angle, aspect_ratio = rng.uniform(0, np.pi), rng.uniform(0.3, 0.9)
    if opening_type == "slot" or (opening_type == "any" and rng.random() < 0.25):
        half_length = radius / np.hypot(1, aspect_ratio)
        half_width = half_length * aspect_ratio
        corner_radius = half_width * rng.uniform(0.4, 1.3)
        return add_rounded_rectangle(x, y, half_length, half_width, corner_radius, angle)
    if rng.random() < 0.65:
        return add_disc(x, y, radius)
    major_axis, minor_radius = [np.cos(angle), np.sin(angle), 0], radius * max(aspect_ratio, 0.45)
    return [(2, occ.addDisk(x, y, 0, radius, minor_radius, -1, [0, 0, 1], major_axis))]


def _cut_openings(
    rng: Generator, body: Body, max_count: int, opening_type: OpeningType = "any"
) -> Body:
    """Cut up to `max_count` openings that touch neither each other nor the boundary."""
    for _ in range(max_count):
        occ.synchronize()
        minimum, maximum = get_bounds(body)
        curves = gmsh.model.getBoundary(body, oriented=False)
        boundary_points = np.vstack([_sample_curve(tag) for _, tag in curves])
        for x, y in rng.uniform(minimum[:2], maximum[:2], (20, 2)):
            clearance = np.linalg.norm(boundary_points - (x, y), axis=1).min()
            if clearance > 0.08 and gmsh.model.isInside(*body[0], [x, y, 0]):
                radius = max(0.045, clearance * rng.uniform(0.2, 0.7))
                body = subtract_bodies(body, add_opening(rng, x, y, radius, opening_type))
                break
    return body


def _sample_curve(tag: int) -> Array:
    (start,), (end,) = gmsh.model.getParametrizationBounds(1, tag)
    return gmsh.model.getValue(1, tag, np.linspace(start, end, 30)).reshape(-1, 3)[:, :2]


def _add_plate(rng: Generator) -> tuple[Body, float]:
    """Return a rectangular plate and its half height."""
    half_height = 0.6 * rng.uniform(0.3, 1)
    corner_radius = rng.uniform(0.05, 0.2) * (rng.random() < 0.25)
    return add_rounded_rectangle(0, 0, 0.6, half_height, corner_radius), half_height


def _add_plate_with_holes(rng: Generator, max_features: int) -> Body:
    plate, _ = _add_plate(rng)
    return _cut_openings(rng, plate, int(rng.integers(1, 2 * max_features + 1)), "hole")


def _add_plate_with_slots(rng: Generator, max_features: int) -> Body:
    plate, _ = _add_plate(rng)
    return _cut_openings(rng, plate, int(rng.integers(1, max_features + 1)), "slot")


def _add_notched_plate(rng: Generator, max_features: int) -> Body:
    (plate, half_height), tools = _add_plate(rng), []
    for x in rng.choice([-0.33, 0, 0.33], rng.integers(1, max_features + 1), replace=False):
        radius, depth = rng.uniform(0.04, min(0.14, 0.6 * half_height)), rng.uniform(0.25, 0.65)
        is_semicircular, taper = rng.random() < 0.4, rng.uniform(0, 0.3)
        for side in ([1], [-1], [1, -1])[rng.integers(3)]:
            if is_semicircular:
                tools.append(add_disc(x, side * half_height, radius))
                continue
            half_width = radius + taper * depth * half_height
            root_y, outer_y = side * half_height * (1 - depth), side * (half_height + 0.1)
            corners = [
                (x - half_width, outer_y),
                (x - radius, root_y),
                (x + radius, root_y),
                (x + half_width, outer_y),
            ]
            tools.append(add_polygon(corners, [0, 1, 1, 0]))
    return _cut_openings(rng, subtract_bodies(plate, *tools), int(rng.integers(max_features)) // 2)


def draw_stepped_edge(
    rng: Generator, max_steps: int
) -> tuple[list[tuple[float, float]], list[float]]:
    """Return the corners of a stepped edge in descending x, and the fillet radius of each."""
    step_count = int(rng.integers(1, max_steps + 1))
    stations = np.linspace(0.6, -0.6, step_count + 2) + rng.uniform(-0.08, 0.08, step_count + 2)
    is_raised = (np.arange(step_count + 1) + rng.integers(2)) % 2
    heights = rng.uniform(0.1, 0.2) + is_raised * rng.uniform(0.07, 0.22, step_count + 1)
    corners = [(x, y) for index, y in enumerate(heights) for x in stations[index : index + 2]]
    radii = np.repeat(1 - is_raised, 2) * rng.uniform(0.03, 0.15) * (rng.random() < 0.9)
    return corners, [0, *radii[1:-1], 0]


def _add_stepped_bar(rng: Generator, max_features: int) -> Body:
    corners, radii = draw_stepped_edge(rng, max_features)
    mirrored = [(x, -y) for x, y in reversed(corners)]
    if rng.random() < 0.4:
        flat_edge = [(mirrored[0][0], -0.1), (mirrored[-1][0], -0.1)]
        body = add_polygon(corners + flat_edge, [*radii, 0, 0])
    else:
        body = add_polygon(corners + mirrored, radii + radii[::-1])
    return _cut_openings(rng, body, int(rng.integers(max_features)))


def _add_bracket(rng: Generator, max_features: int) -> Body:
    """Add an L, C or T section. `base`, `web` and `flange` are thicknesses."""
    base, web, flange = rng.uniform(0.16, 0.36, 3)
    height, flange_length = rng.uniform(0.65, 1.1), rng.uniform(0.6, 1)
    base_corners = [(0, 0), (1, 0), (1, base), (web, base)]
    flange_corners = [(web, 1 - flange), (flange_length, 1 - flange), (flange_length, 1), (0, 1)]
    half_tee = [(0.6, 0), (0.6, base), (web / 2, base), (web / 2, height)]
    corners, concave_indices = [
        ([*base_corners, (web, height), (0, height)], [3]),
        ([*base_corners, *flange_corners], [3, 4]),
        ([(-0.6, 0), *half_tee, *((-x, y) for x, y in half_tee[:0:-1])], [3, 6]),
    ][rng.integers(3)]
    radii = rng.uniform(0.05, 0.3, len(corners)) * (rng.random(len(corners)) < 0.2)
    radii[concave_indices] = rng.uniform(0.04, 0.2) * (rng.random() < 0.9)
    return _cut_openings(rng, add_polygon(corners, radii), int(rng.integers(max_features + 1)))


def _add_star_shaped_outline(rng: Generator, max_features: int) -> Body:
    corner_count = int(rng.integers(4, 5 + 2 * max_features))
    offsets = rng.uniform(-0.25, 0.25, corner_count)
    angles = (np.arange(corner_count) + offsets) * 2 * np.pi / corner_count
    corners = np.array([np.cos(angles), np.sin(angles)]) * rng.uniform(0.25, 0.7, corner_count)
    radii = rng.uniform(0.06, 0.6, corner_count) * (rng.random(corner_count) < 0.8)
    return _cut_openings(rng, add_polygon(corners.T, radii), int(rng.integers(max_features + 1)))


def _add_spanner(rng: Generator, _max_features: int) -> Body:
    """Add an open jaw on a handle with a hole. `head`, `handle` and `jaw` are half widths."""
    head, handle = rng.uniform(0.26, 0.36), rng.uniform(0.1, 0.15)
    jaw, depth = head * rng.uniform(0.35, 0.5), rng.uniform(0.2, 0.3)
    upper = [(0.6 - depth, jaw), (0.6, jaw), (0.5, head), (0.15, head), (0, handle), (-0.7, handle)]
    radii = [rng.uniform(0.05, 0.15), 0, 0.3, 0.3, rng.uniform(0.1, 0.4), 0.1]
    body = add_polygon(upper + [(x, -y) for x, y in reversed(upper)], radii + radii[::-1])
    return subtract_bodies(body, add_disc(-0.55, 0, 0.45 * handle))


def _add_spoked_wheel(rng: Generator, max_features: int) -> Body:
    spoke_count, open_fraction = int(rng.integers(3, 3 + max_features)), rng.uniform(0.5, 0.7)
    inner_radius, outer_radius = rng.uniform(0.24, 0.29), rng.uniform(0.43, 0.48)
    fillet_radius, openings = rng.uniform(0.04, 0.09), []
    distances = [inner_radius, *[outer_radius] * 3, inner_radius]
    for index in range(spoke_count):
        offsets = open_fraction * np.array([-0.7, -1, 0, 1, 0.7])
        angles = (2 * index + offsets) * np.pi / spoke_count
        corners = np.array([np.cos(angles), np.sin(angles)]) * distances
        openings.append(add_polygon(corners.T, [*[fillet_radius] * 2, 0.4, *[fillet_radius] * 2]))
    return subtract_bodies(add_disc(0, 0, 0.6), add_disc(0, 0, rng.uniform(0.06, 0.11)), *openings)


def _add_keyhole_specimen(rng: Generator, _max_features: int) -> Body:
    """Add a fatigue specimen: a slit that ends in a hole, between two pin holes."""
    half_height, tip_x = rng.uniform(0.38, 0.5), rng.uniform(-0.2, 0.15)
    radius = rng.uniform(0.08, 0.15)
    slit = add_rounded_rectangle(tip_x + 0.5, 0, 0.5, radius * rng.uniform(0.25, 0.5), 0)
    pin_holes = [
        add_disc(0.36, side * 0.58 * half_height, rng.uniform(0.06, 0.085)) for side in (1, -1)
    ]
    plate = add_rounded_rectangle(0, 0, 0.55, half_height, 0)
    return subtract_bodies(plate, fuse_bodies(slit, add_disc(tip_x, 0, radius)), *pin_holes)


# Adds a random body, given the maximum number of features of one type.
Family = Callable[[Generator, int], Body]
TRAINING_FAMILIES: dict[str, Family] = {
    "holes": _add_plate_with_holes,
    "notches": _add_notched_plate,
    "slots": _add_plate_with_slots,
    "fillets": _add_stepped_bar,
    "brackets": _add_bracket,
    "blobs": _add_star_shaped_outline,
}
TEST_FAMILIES: dict[str, Family] = {
    "spanners": _add_spanner,
    "wheels": _add_spoked_wheel,
    "keyholes": _add_keyhole_specimen,
}
