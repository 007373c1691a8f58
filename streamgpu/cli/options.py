"""Options that several commands share. Those for sockets are in `ends`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streamgpu.model.quantities import to_seconds

_LONGEST = 1e6  # seconds, as ZeroMQ counts milliseconds in 32 bits

Config = Annotated[Path, typer.Argument(help="A YAML file.")]
Device = Annotated[
    str | None, typer.Option(help="auto, cpu, cuda or cuda:N, in place of the config's own.")
]
Stack = Annotated[
    bool, typer.Option("--stack", help="A .npy file has frames along its first axis.")
]
Loop = Annotated[bool, typer.Option("--loop", help="Start again at the end.")]
Decimal = Annotated[
    Literal[".", ","] | None, typer.Option(help="A CSV file's decimal mark, if it is in doubt.")
]
Dates = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="The order in its dates, if it is in doubt.")
]


def duration(help: str, least: float = 0) -> Any:
    """An option that is written as in a config, and gives seconds."""

    def parse(written: str) -> float:
        try:
            seconds = float(to_seconds(written))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        if not least <= seconds <= _LONGEST:
            raise typer.BadParameter(f"must be from {least:g} to {_LONGEST:.0f} s, got {written}")
        return seconds

    return typer.Option(parser=parse, metavar="DURATION", help=help)
