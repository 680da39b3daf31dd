"""The command line, table output and result cache of the benchmarks."""

import argparse
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from supermesh_core.storage import write_atomically

ROOT_DIRECTORY = Path(__file__).resolve().parents[1]
WORK_DIRECTORY = ROOT_DIRECTORY / "benchmarks/work"


@dataclass(frozen=True)
class Options:
    """The command line options. Each table's function receives them."""

    is_quick: bool = False
    solver_data: Path | None = None
    is_full: bool = False

    @property
    def work_directory(self) -> Path:
        """Where studies, models and results are cached."""
        return WORK_DIRECTORY / "quick" if self.is_quick else WORK_DIRECTORY

    def get_cached_result(self, name: str, compute_result: Callable[[], Any]) -> Any:
        """Return the result that is stored as JSON under `name`, computing it if there is none."""
        path = self.work_directory / "results" / f"{name}.json"
        if not path.exists():
            result = compute_result()
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(result))
        return json.loads(path.read_text())


def parse_arguments(description: str | None, names: Collection[str]) -> tuple[list[str], Options]:
    """Return those of `names` that the command line selects, by default all, and its options."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(names)}")
    parser.add_argument(
        "--quick", action="store_true", help="check that it runs; the figures are meaningless"
    )
    parser.add_argument(
        "--solver-data",
        type=Path,
        metavar="DIRECTORY",
        help="existing step and bracket studies, instead of generated ones; see studies.py",
    )
    parser.add_argument(
        "--full", action="store_true", help="paper_table.py: train all networks for 6,000 steps"
    )
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(names):
        parser.error(f"unknown {sorted(unknown_names)}; choose from {', '.join(names)}")
    options = Options(arguments.quick, arguments.solver_data, arguments.full)
    return arguments.names or list(names), options


def run_tables(description: str | None, tables: Mapping[str, Callable[[Options], None]]) -> None:
    names, options = parse_arguments(description, tables)
    for name in names:
        tables[name](options)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
