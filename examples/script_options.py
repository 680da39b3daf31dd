"""The options that the example scripts share."""

import argparse
import importlib
import sys
from pathlib import Path
from types import ModuleType


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument(
        "--plugin",
        type=Path,
        default=Path(__file__).resolve().parents[1] / "plugin",
        help="the directory that `supermesh plugin` made; by default, this clone's",
    )
    return parser


def load_plugin(directory: Path) -> ModuleType:
    """Return the module with the filters and `check`."""
    sys.path.insert(0, str(directory / "scripting"))
    return importlib.import_module("supermesh_paraview")
