"""The `streamgpu` command: a file for each subcommand."""

import logging
import sys

import typer

from streamgpu.cli.run import run
from streamgpu.model.errors import Error


def main() -> None:
    app = typer.Typer(
        help="Run camera frames and sensor records from ZeroMQ through the GPU.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for command in (run,):
        app.command()(command)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    try:
        app(prog_name="streamgpu")
    except Error as error:
        sys.exit(str(error))
