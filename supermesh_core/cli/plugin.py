"""The `plugin` subcommand."""

from pathlib import Path
from typing import Annotated

import typer

from supermesh_core.cli.options import Force


def plugin(
    output: Annotated[
        Path, typer.Argument(metavar="DIR", help="The directory, or a .zip file, to write.")
    ],
    force: Force = False,
) -> None:
    """Write a self-contained ParaView plugin. Nothing is installed into ParaView."""
    from supermesh_core.io.plugin import INSTRUCTIONS, write_plugin_archive, write_plugin_directory
    from supermesh_core.storage.signatures import PLUGIN_ENTRY_NAME

    if output.suffix.lower() == ".zip":
        write_plugin_archive(output, force)
        typer.echo(f"Wrote {output}. Unpack it anywhere, and follow its README.txt.")
        return
    write_plugin_directory(output, force)
    instructions = INSTRUCTIONS.format(
        entry_path=output / PLUGIN_ENTRY_NAME, scripting_path=output.resolve() / "scripting"
    )
    typer.echo(instructions, nl=False)
