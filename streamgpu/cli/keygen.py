from pathlib import Path
from typing import Annotated

import typer

from streamgpu.cli.terminal import say


def keygen(
    names: Annotated[list[Path], typer.Argument(help="Such as keys/daemon keys/camera.")],
) -> None:
    """Make a CURVE key pair for each name: NAME.key to give away, and NAME.key_secret to keep."""
    from streamgpu.transport.keys import write_key_pair

    for name in map(Path.absolute, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        public, secret = write_key_pair(name.with_suffix("") if name.suffix == ".key" else name)
        say(f"wrote {public} and {secret.name}")
