"""The `supermesh` command. Each subcommand imports its dependencies only when it runs."""

from __future__ import annotations

from supermesh_core.cli.process import configure_streams, report_failures


def main(arguments: list[str] | None = None) -> None:
    """Run the command with `arguments`, by default those of the process, and exit."""
    configure_streams()
    with report_failures():
        # Imported here, so that Ctrl-C during start-up is reported like any other.
        from supermesh_core.cli.application import application
        from supermesh_core.cli.output import log_to_standard_error

        with log_to_standard_error():
            application(arguments, prog_name="supermesh")
