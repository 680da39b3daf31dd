"""Four panes in one VTK render window."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pyvista as pv
import vtkmodules.vtkRenderingOpenGL2  # noqa: F401
from vtkmodules.vtkCommonCore import reference
from vtkmodules.vtkCommonDataModel import vtkStaticCellLocator
from vtkmodules.vtkIOImage import vtkJPEGWriter
from vtkmodules.vtkRenderingCore import (
    vtkActor,
    vtkCamera,
    vtkColorTransferFunction,
    vtkPolyDataMapper,
    vtkRenderer,
    vtkRenderWindow,
    vtkWindowToImageFilter,
)

from supermesh_core.io.vtk_messages import capture_vtk_messages
from supermesh_core.mesh.cells import Array
from supermesh_core.study.evaluation.panes import Pane
from supermesh_core.viewer.camera import Camera

PANE_COUNT = 4
_PREDICTION_PANE_INDEX = 2
_BACKGROUND_COLOUR = (0.73, 0.765, 0.81)
_COLOUR_STOP_COUNT = 64
_JPEG_QUALITY = 98


class Scene:
    """Only `render_image` needs OpenGL."""

    def __init__(self) -> None:
        with capture_vtk_messages():  # VTK warns that there is no display, but needs none
            self.window = vtkRenderWindow()
        self.window.SetOffScreenRendering(True)
        self.window.SetMultiSamples(0)
        self._camera = vtkCamera()
        self._camera.ParallelProjectionOn()
        self._renderers = [vtkRenderer() for _ in range(PANE_COUNT)]
        self._actors = [_build_actor() for _ in range(PANE_COUNT)]
        for renderer, actor in zip(self._renderers, self._actors, strict=True):
            renderer.SetActiveCamera(self._camera)
            renderer.SetBackground(_BACKGROUND_COLOUR)
            renderer.UseFXAAOn()
            renderer.AddActor(actor)
            self.window.AddRenderer(renderer)
        self._pickable_surface = pv.PolyData()

    def arrange_panes(self, column_count: int) -> None:
        width, height = 1 / column_count, column_count / PANE_COUNT
        for index, renderer in enumerate(self._renderers):
            row, column = divmod(index, column_count)
            left, top = column * width, 1 - row * height
            renderer.SetViewport(left, top - height, left + width, top)

    def set_panes(self, panes: Sequence[Pane], is_flat: bool, show_edges: bool) -> None:
        """Show `panes`, whose grids are surfaces. The remaining panes are empty."""
        for actor, pane in zip_longest(self._actors, panes):
            # Hidden rather than emptied: the browser ignores an empty surface and keeps the old.
            actor.SetVisibility(bool(pane and pane.grid.n_cells))
            if actor.GetVisibility():
                _configure_actor(actor, pane, is_flat, show_edges)
        self._pickable_surface = panes[_PREDICTION_PANE_INDEX].grid

    def set_camera(self, camera: Camera) -> dict[str, Any]:
        """Apply `camera`, and return the same settings under their vtk.js names."""
        position = camera.centre + 2 * camera.depth * camera.axes[2]
        self._camera.SetFocalPoint(camera.centre)
        self._camera.SetPosition(position)
        self._camera.SetViewUp(camera.axes[1])
        self._camera.SetParallelScale(camera.height / 2)
        self._camera.SetClippingRange(0.5 * camera.depth, 3.5 * camera.depth)
        return {
            "focalPoint": camera.centre.tolist(),
            "position": position.tolist(),
            "viewUp": camera.axes[1].tolist(),
            "parallelProjection": True,
            "parallelScale": camera.height / 2,
        }

    def render_image(self, width: int, height: int) -> bytes:
        """Return the window as a JPEG image of this size in pixels."""
        self.window.SetSize(width, height)
        capture, writer = vtkWindowToImageFilter(), vtkJPEGWriter()
        capture.SetInput(self.window)
        capture.ReadFrontBufferOff()
        writer.SetInputConnection(capture.GetOutputPort())
        writer.SetQuality(_JPEG_QUALITY)
        writer.ProgressiveOff()
        writer.WriteToMemoryOn()
        writer.Write()
        return bytes(memoryview(writer.GetResult()))

    def pick_position(self, camera: Camera, x: float, y: float) -> Array | None:
        """Return the position on the fine surface at the screen point (x, y), if there is one."""
        surface = self._pickable_surface
        if not surface.GetNumberOfCells():
            return None
        locator, position = vtkStaticCellLocator(), np.zeros(3)
        locator.SetDataSet(surface)
        locator.BuildLocator()
        tolerance = camera.height * (1e-9 if surface.GetNumberOfPolys() else 0.02)
        is_hit = locator.IntersectWithLine(
            *camera.compute_ray(x, y),
            tolerance,
            reference(0.0),
            position,
            np.zeros(3),
            reference(0),
        )
        return position if is_hit else None


def _build_actor() -> vtkActor:
    actor, mapper = vtkActor(), vtkPolyDataMapper()
    mapper.SetInputData(pv.PolyData())
    mapper.SetScalarRange(0, 1)
    mapper.InterpolateScalarsBeforeMappingOn()
    actor.SetMapper(mapper)
    actor.GetProperty().SetEdgeColor(0.12, 0.14, 0.18)
    actor.GetProperty().SetEdgeOpacity(0.4)
    return actor


def _configure_actor(actor: vtkActor, pane: Pane, is_flat: bool, show_edges: bool) -> None:
    surface, colours = pane.grid.copy(deep=False), vtkColorTransferFunction()
    attributes = getattr(surface, f"{pane.association}_data")
    attributes.set_scalars(pane.legend.normalize_values(pane.values), "values")
    for fraction in np.linspace(0, 1, _COLOUR_STOP_COUNT):
        colours.AddRGBPoint(fraction, *pane.legend.colours.cmap(fraction)[:3])
    actor.GetMapper().SetInputData(surface)
    actor.GetMapper().SetLookupTable(colours)
    properties = actor.GetProperty()
    properties.SetAmbient(1 if is_flat else 0.5)  # a flat mesh has exactly the legend's colours
    properties.SetDiffuse(1 - properties.GetAmbient())
    properties.SetEdgeVisibility(show_edges)
    properties.SetLineWidth(1 if surface.GetNumberOfPolys() else 6)
