"""Predict every .vtu file of a directory in ParaView. Exits with status 2 if any of them fails.

pvpython examples/batch_predict.py examples/samples/step/coarse -m step -o predicted
"""

import sys
from pathlib import Path

from paraview import simple
from script_options import build_parser, load_plugin

parser = build_parser(__doc__)
parser.add_argument("coarse", type=Path, help="the directory of coarse results")
parser.add_argument(
    "--fine-meshes", type=Path, help="a directory of fine meshes with the same names"
)
options = parser.parse_args()
paths = sorted(options.coarse.glob("*.vtu"))
if not paths:
    parser.error(f"there are no .vtu files in {options.coarse}")
input_directories = [
    directory.resolve() for directory in (options.coarse, options.fine_meshes) if directory
]
if options.output.resolve() in input_directories:
    parser.error("the output directory holds the input, which would be overwritten")

supermesh = load_plugin(options.plugin)
options.output.mkdir(parents=True, exist_ok=True)
has_failure = False
for path in paths:
    sources = [
        simple.XMLUnstructuredGridReader(FileName=[str(directory / path.name)])
        for directory in input_directories
    ]
    if options.fine_meshes:
        prediction = supermesh.SuperMeshOntoMesh(
            Input=sources[0], FineMesh=sources[1], Model=options.model
        )
    else:
        prediction = supermesh.SuperMesh(Input=sources[0], Model=options.model)
    try:
        status = supermesh.check(prediction)
        simple.SaveData(str(options.output / path.name), prediction)
    except RuntimeError:  # the filter has printed the cause
        status, has_failure = "failed", True
    print(f"{path.name}: {status}")
    for proxy in (prediction, *sources):
        simple.Delete(proxy)
sys.exit(2 if has_failure else 0)
