"""`view`: serve the page, show it in a notebook, or write its panes to an image."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from pathlib import Path

from supermesh_core.arguments import check_types
from supermesh_core.io.results import Step
from supermesh_core.model.model import Model
from supermesh_core.storage import check_output_path
from supermesh_core.study.study import Study
from supermesh_core.viewer.catalogue import Catalogue
from supermesh_core.viewer.display import Display, ViewSettings
from supermesh_core.viewer.server import Viewer


@check_types
def view(
    coarse: str | Path | Study | None = None,
    model: str | Path | Model | None = None,
    truth: str | Path | None = None,
    *,
    quantities: Mapping[str, str] | None = None,
    screenshot: str | Path | None = None,
    fields: Mapping[str, str] | None = None,
    step: Step = None,
    extrapolate: bool = False,
    port: int = 0,
    browser: bool = True,
    force: bool = False,
) -> Viewer | None:
    """Show the coarse run, the fine run, the prediction and its error side by side.

    Parameters
    ----------
    coarse
        A coarse result, a study directory or a `Study`. By default, a bundled sample.
    model
        A `Model`, or an argument for `load_model`. By default, `"interpolation"`.
    truth
        The fine run of a single coarse result.
    quantities
        The columns of the page's table, as for `compute_table`.
    screenshot
        Only write the panes of the first case's last time to this `.png` file. This needs no
        browser and no OpenGL.
    fields, extrapolate
        As for `Model.predict`.
    step
        As for `train`.
    port
        The port on 127.0.0.1; 0 selects a free one.
    browser
        Whether to open the page in a browser.
    force
        Allow `screenshot` to replace a file that SuperMesh did not write.

    Returns
    -------
    Viewer or None
        If an event loop is running, as in a notebook, a `Viewer`, immediately. Otherwise None,
        after serving the page until Ctrl-C or writing `screenshot`.

    Raises
    ------
    SuperMeshError
        If a path, the model or the port is unusable, or if the case for `screenshot` cannot be
        predicted. The page itself reports the errors of its cases.

    Examples
    --------
    >>> supermesh_core.view("study", "part.npz", screenshot="first_case.png")  # doctest: +SKIP
    """
    screenshot_path = check_output_path(screenshot, force, suffix=".png") if screenshot else None
    catalogue = Catalogue(coarse, model, truth, fields, step, quantities)
    if screenshot_path:
        from supermesh_core.study.evaluation.figures import save_figure  # slow to import

        sample = catalogue.list_samples(0)[-1]
        comparison = catalogue.compare_sample(sample, 0, extrapolate)
        display = Display(comparison, sample.name, catalogue.model_names[0])
        figure = display.build_drawing(ViewSettings()).draw_figure(display.view_axes)
        save_figure(figure, screenshot_path, force)
        return None
    viewer = Viewer(catalogue, extrapolate)
    if _has_running_loop():
        viewer.start_server(port, in_background=True)
        return viewer
    viewer.serve_page(port, browser)
    return None


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
