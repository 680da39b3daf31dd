"""Paths of the files that are distributed with the package."""

from __future__ import annotations

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A subdirectory of an installed package. A checkout has its content at the top level instead.
BUNDLE_NAME = "shipped"
# In a plugin directory: the packages that the user's ParaView lacks.
LIBRARY_DIRECTORY = PACKAGE_DIRECTORY.parent / "libraries"


def get_bundled_path(directory_name: str) -> Path:
    """Return the path of `trained_models`, `plugin` or `examples`."""
    bundle = PACKAGE_DIRECTORY / BUNDLE_NAME
    return (bundle if bundle.is_dir() else PACKAGE_DIRECTORY.parent) / directory_name


def list_bundled_models() -> dict[str, Path]:
    """Return the file of each bundled model, by model name."""
    return {path.stem: path for path in sorted(get_bundled_path("trained_models").glob("*.npz"))}
