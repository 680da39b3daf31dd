"""Draw docs/gallery.png: the coarse, predicted and fine result of a test case of each model."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import pyvista as pv
from common import ROOT_DIRECTORY, parse_arguments
from studies import generate_test_cases, read_grid_pairs

from supermesh_core import load_model


class View(NamedTuple):
    """What to draw. `clip_bounds` has the minimum and maximum of x, then of y, then of z."""

    field_name: str
    frame_index: int = 0
    clip_bounds: tuple[float, ...] | None = None
    is_y_slice: bool = False


VIEWS = {
    "stress-2d": View("von_mises"),
    "stress-3d": View("von_mises", 8),
    "field-2d": View("gradient_magnitude", 4),
    "bracket": View("von_mises"),
    "plate-geometry": View("von_mises"),
    "plate-poisson": View("electric_field"),
    "step": View("k", clip_bounds=(-0.03, 0.16, -1, 1, -1, 1)),
    "cylinder": View("U", clip_bounds=(-1.5, 6, -2.2, 2.2, -1, 1)),
    "motorbike": View("U", clip_bounds=(-0.7, 3.5, -1, 1, 0, 2), is_y_slice=True),
    "kolmogorov": View("vorticity"),
}


def draw_grid(
    plotter: pv.Plotter, grid: pv.DataSet, view: View, colour_limits: tuple[float, float]
) -> None:
    if view.is_y_slice:
        grid = grid.slice("y", origin=(0, 0.01, 0))
    if view.clip_bounds:
        grid = grid.clip_box(list(view.clip_bounds), invert=False)
    width, height, depth = np.ptp(grid.points, axis=0)
    is_solid = bool(not view.clip_bounds and depth > 0)
    plotter.add_mesh(
        grid,
        scalars=view.field_name,
        clim=colour_limits,
        cmap="turbo",
        show_scalar_bar=False,
        lighting=is_solid,
    )
    plotter.enable_parallel_projection()
    if is_solid:
        plotter.view_vector((0.5, 0.5, 1), (0, 1, 0))
        plotter.zoom_camera(1.05)
    else:
        plane = "xz" if view.is_y_slice else "yx" if height > 1.2 * width else "xy"
        plotter.camera.tight(padding=0.2, adjust_render_window=False, view=plane)


def main() -> None:
    names, options = parse_arguments(__doc__, VIEWS)
    plotter = pv.Plotter(shape=(5, 6), off_screen=True, window_size=(1680, 1000), border=False)
    for index, name in enumerate(names):
        view, study = VIEWS[name], generate_test_cases(options, name, 3) / "test"
        *_, (coarse, fine) = islice(read_grid_pairs(study), view.frame_index + 1)
        values = fine[view.field_name]
        values = values if values.ndim == 1 else np.linalg.norm(values, axis=1)
        grids = {
            f"{name}: coarse": coarse,
            "predicted": load_model(name).predict(coarse, fine),
            "fine": fine,
        }
        for column, (title, grid) in enumerate(grids.items()):
            plotter.subplot(index // 2, 3 * (index % 2) + column)
            draw_grid(plotter, grid, view, (values.min(), values.max()))
            plotter.add_text(title, position=(6, 180), font_size=7)
    is_complete = names == list(VIEWS) and not options.is_quick
    path = (ROOT_DIRECTORY / "docs" if is_complete else options.work_directory) / "gallery.png"
    plotter.screenshot(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
