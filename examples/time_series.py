"""Predict every time step of a result in ParaView. Exits with status 2 if any of them fails.

pvpython examples/time_series.py run.pvd -m part.npz -o predicted.pvd
"""

from pathlib import Path

from paraview import simple
from script_options import build_parser, load_plugin

parser = build_parser(__doc__)
parser.add_argument("coarse", type=Path, help="a result with time steps")
options = parser.parse_args()
if (
    options.output.suffix != ".pvd"
    or options.output.with_suffix("").resolve() == options.coarse.with_suffix("").resolve()
):
    parser.error("the output must be a .pvd file, whose name differs from the input's")
supermesh = load_plugin(options.plugin)

prediction = supermesh.SuperMesh(
    Input=simple.OpenDataFile(str(options.coarse)), Model=options.model
)
simple.GetAnimationScene().UpdateAnimationUsingDataTimeSteps()
try:
    for time in simple.GetTimeKeeper().TimestepValues or [None]:
        print(f"time {time}: {supermesh.check(prediction, time)}")
except RuntimeError:  # the filter has printed the cause
    parser.exit(2)
simple.SaveData(str(options.output), prediction, WriteTimeSteps=1)
