"""Random solids: extruded and machined profiles, and turned shafts."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from supermesh_core.datasets.cad import (
    Body,
    add_polygon,
    extrude_profile,
    fuse_bodies,
    get_bounds,
    occ,
    select_volumes,
    subtract_bodies,
)
from supermesh_core.datasets.profiles import add_opening, draw_stepped_edge

_FEATURES = ("pocket", "boss", "cross bore", "dimple", *["none"] * 5)


def add_extrusion(rng: Generator, profile: Body) -> Body:
    """Extrude `profile` to a random thickness, and apply one of the `_FEATURES`."""
    thickness = rng.uniform(0.1, 0.4)
    minimum, maximum = get_bounds(profile)
    body, margin = extrude_profile(profile, 0, thickness), 0.2 * (maximum - minimum)
    x, y, _ = rng.uniform(minimum + margin, maximum - margin)
    radius, feature = rng.uniform(0.1, 0.25), _FEATURES[rng.integers(len(_FEATURES))]
    if feature == "pocket":
        bottom = thickness * rng.uniform(0.4, 0.7)
        return subtract_bodies(body, extrude_profile(add_opening(rng, x, y, radius), bottom, 1))
    if feature == "boss":
        top = thickness + rng.uniform(0.1, 0.4)
        return fuse_bodies(body, extrude_profile(add_opening(rng, x, y, radius), 0, top))
    if feature == "cross bore" and thickness > 0.2:
        bore = occ.addCylinder(x, -2, thickness / 2, 0, 4, 0, thickness * rng.uniform(0.2, 0.3))
        return subtract_bodies(body, [(3, bore)])
    if feature == "dimple":
        return subtract_bodies(body, [(3, occ.addSphere(x, y, 0.55 * thickness + radius, radius))])
    return body


def add_shaft(rng: Generator, max_features: int) -> Body:
    """Add a stepped shaft along x. Some are hollow, and some have a cross bore."""
    corners, radii = draw_stepped_edge(rng, max_features)
    min_thickness = min(y for _, y in corners)
    inner_radius = min_thickness * rng.uniform(0.4, 0.9) * (rng.random() < 0.4)
    outline = [(x, y + inner_radius) for x, y in corners]
    outline += [(corners[-1][0], inner_radius), (corners[0][0], inner_radius)]
    profile = add_polygon(outline, [*radii, 0, 0])
    body = select_volumes(occ.revolve(profile, 0, 0, 0, 1, 0, 0, 2 * np.pi))
    occ.remove(profile)
    if rng.random() < 0.35:
        x = (corners[0][0] + corners[1][0]) / 2
        return subtract_bodies(body, [(3, occ.addCylinder(x, 0, -1, 0, 0, 2, 0.5 * min_thickness))])
    return body
