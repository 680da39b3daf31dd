"""Options that several subcommands have in common."""

from typing import Annotated

import typer

from supermesh_core.errors import SuperMeshError

Fields = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="The arrays to use; by default all real-valued ones."),
]
FieldNames = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODEL_NAME=FILE_NAME", help="Use an array for a model field of another name."
    ),
]
Quantities = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=EXPRESSION", help="A quantity, such as drag=force(p, wall)[0]."),
]
Model = Annotated[
    str, typer.Option("--model", "-m", help="A model file, a bundled model, or 'interpolation'.")
]
Extrapolate = Annotated[
    bool, typer.Option("--extrapolate", help="Predict even outside the model's range.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace output files that SuperMesh did not write.")
]
StudyStep = Annotated[
    str | None,
    typer.Option(metavar="N|last|all", help="The time steps to use; by default all, if transient."),
]


def parse_assignments(options: list[str] | None, flag: str, usage: str) -> dict[str, str]:
    """Return the text after the first `=` of each option, by the text before it."""
    values: dict[str, str] = {}
    for option in options or ():
        name, _, value = option.partition("=")
        name = name.strip()
        if not name or not value:
            raise SuperMeshError(f"{flag} takes {usage}, not '{option}'.")
        if values.setdefault(name, value) != value:
            raise SuperMeshError(
                f"{flag} maps '{name}' to both '{values[name]}' and '{value}'. Give it once."
            )
    return values


def parse_field_mapping(options: list[str] | None) -> dict[str, str]:
    """Return the array name for each model field that a `--field` option names."""
    return parse_assignments(options, "--field", "MODEL_NAME=FILE_NAME")


def parse_quantity_options(options: list[str] | None) -> dict[str, str]:
    """Return the expression for each name that a `--quantity` option defines."""
    return parse_assignments(options, "--quantity", "NAME=EXPRESSION")


def parse_field_names(option: str | None) -> list[str] | None:
    """Split at commas. The study rejoins the pieces of a name such as `S, Mises`, and strips."""
    return option.split(",") if option else None
