"""Render a coarse run, its fine run, the prediction and its error. Exits with 2 on a failure.

pvpython examples/screenshots.py coarse.vtu fine.vtu -m step --field k -o k.png
"""

from paraview import simple
from script_options import build_parser, load_plugin

parser = build_parser(__doc__)
parser.add_argument("coarse")
parser.add_argument("fine")
parser.add_argument("--field", required=True)
options = parser.parse_args()
supermesh = load_plugin(options.plugin)

coarse, fine = (simple.OpenDataFile(path) for path in (options.coarse, options.fine))
prediction = supermesh.SuperMeshOntoMesh(Input=coarse, FineMesh=fine, Model=options.model)
errors = supermesh.SuperMeshError(Input=prediction, Truth=fine)
try:
    supermesh.check(errors)
except RuntimeError:  # the filter has printed the cause
    parser.exit(2)
name, error_name = options.field, f"{options.field}_error"
association, data = (
    ("CELLS", errors.CellData) if errors.CellData[name] else ("POINTS", errors.PointData)
)
if not data[error_name]:
    parser.error(f"the model does not predict '{name}'")

layout = simple.CreateLayout()
for cell in (0, 1, 2):
    layout.SplitVertical(cell, 0.5)
sources = {"Coarse run": coarse, "Fine run": fine, "Prediction": prediction, "Error": errors}
for cell, (title, source) in enumerate(sources.items(), start=3):
    view = simple.CreateRenderView(OrientationAxesVisibility=0, CameraParallelProjection=1)
    simple.AssignViewToLayout(view, layout, cell)
    display = simple.Show(source, view)
    simple.ColorBy(display, (association, error_name if source is errors else name))
    display.SetScalarBarVisibility(view, source in (prediction, errors))
    simple.Show(simple.Text(Text=title), view)
layout.SetSize(1200, 1000)
for array in (name, error_name):
    minimum, maximum = data[array].GetRange(-1 if data[array].GetNumberOfComponents() > 1 else 0)
    limits = (
        (-max(-minimum, maximum), max(-minimum, maximum))
        if array == error_name and minimum < 0
        else (minimum, maximum)
    )
    simple.GetColorTransferFunction(array).RescaleTransferFunction(*limits)
for view in simple.GetViewsInLayout(layout):
    simple.Render(view)
    view.ResetCamera(True)
simple.SaveScreenshot(str(options.output), layout)
