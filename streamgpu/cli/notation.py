"""The options of commands that read CSV files."""

from typing import Annotated, Literal

import typer

Decimal = Annotated[
    Literal[".", ","] | None, typer.Option(help="A CSV file's decimal mark, if it is in doubt.")
]
Dates = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="The order in its dates, if it is in doubt.")
]
