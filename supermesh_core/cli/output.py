"""Terminal output. Results go to standard output, and all other text to standard error."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_LOGGED_UPDATE_COUNT = 10


def print_message(message: str) -> None:
    """Print to standard error, above the progress bar if there is one."""
    print(message, file=sys.stderr, flush=True)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def log_to_standard_error() -> Iterator[None]:
    """Print the package's log records of level INFO and above."""
    logger, handler = logging.getLogger("supermesh_core"), _MessageHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def show_progress(title: str, plain: bool = True) -> Iterator[Callable[..., None]]:
    """Yield a function that takes the completed fraction and an optional remark.

    A terminal shows a progress bar. Redirected output gets a line for every tenth, if `plain`.
    """
    if sys.stderr.isatty():
        with _show_progress_bar(title) as update_bar:
            yield update_bar
        return
    logged_count = 0

    def log_progress(fraction: float, remark: str = "") -> None:
        nonlocal logged_count
        if plain and int(fraction * _LOGGED_UPDATE_COUNT) > logged_count:
            logged_count = int(fraction * _LOGGED_UPDATE_COUNT)
            print_message(f"{title} {fraction:.0%} {remark}".rstrip())

    yield log_progress


@contextmanager
def _show_progress_bar(title: str) -> Iterator[Callable[..., None]]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[remark]}", markup=False))
    bar = Progress(
        *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False
    )
    task = bar.add_task(title, total=1, remark="")

    def update_bar(fraction: float, remark: str = "") -> None:
        bar.start()
        bar.update(task, completed=fraction, remark=remark)

    try:
        yield update_bar
    finally:
        bar.stop()


def print_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns to standard output. No cell is truncated or read as markup."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*heading, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(table)
