"""Reproduce the SuperMeshNet paper's table for Dataset 1. Run it again to resume."""

from typing import NamedTuple

from common import parse_arguments, print_heading, print_row
from studies import Benchmark

NETWORKS = ("gcn", "sage", "gat", "gtr", "gin", "mgn")
PAPER_STEP_COUNT, SHORT_STEP_COUNT = 6000, 500
FULLY_TRAINED_NETWORKS = ("gcn", "mgn")  # also without --full


class Row(NamedTuple):
    method: str
    has_centring: bool
    pair_count: int
    run_count: int
    step_fraction: float = 1.0


ROWS = (
    Row("supervised", False, 20, 20, 0.1),
    Row("supervised", False, 200, 200),
    Row("complementary", False, 20, 200),
    Row("complementary", True, 20, 200),
    Row("supervised", True, 20, 20),  # not in the paper: it isolates the unpaired runs' effect
)


def measure_rmse(benchmark: Benchmark, network: str, row: Row) -> float:
    is_full = benchmark.options.is_full or network in FULLY_TRAINED_NETWORKS
    step_count = round(row.step_fraction * (PAPER_STEP_COUNT if is_full else SHORT_STEP_COUNT))
    study = benchmark.select_pairs(
        benchmark.pair_names[: row.pair_count], has_unpaired_runs=row.run_count > row.pair_count
    )
    result = benchmark.measure_training(
        f"{network}-row{ROWS.index(row) + 1}-{step_count}",
        study,
        steps=step_count,
        network=network,
        node_centring=row.has_centring,
        message_centring=row.has_centring,
        method=row.method,
    )
    return float(result["rmse"][0])


def main() -> None:
    networks, options = parse_arguments(__doc__, NETWORKS)
    benchmark = Benchmark.load(options, "plate-angle")
    print_heading("training", "centring", "paired, total", *map(str.upper, networks))
    for row in ROWS:
        print_row(
            row.method,
            "yes" if row.has_centring else "no",
            f"{row.pair_count}, {row.run_count}",
            *(f"{measure_rmse(benchmark, network, row):.4f}" for network in networks),
        )


if __name__ == "__main__":
    main()
