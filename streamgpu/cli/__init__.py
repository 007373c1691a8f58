"""The `streamgpu` command: a file for each subcommand.

Each imports what is heavy only once it runs, so that `--help` is quick.
"""

import re
import signal
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from streamgpu.cli import (
    apply,
    bench,
    check,
    demo,
    doctor,
    explain,
    keygen,
    record,
    replay,
    run,
    schema,
    send,
    tap,
    test,
)
from streamgpu.cli.terminal import INTERRUPTED, say, start_log
from streamgpu.model.errors import Error

_COMMANDS = (
    run.run,
    apply.apply,
    check.check,
    schema.schema,
    test.test,
    explain.explain,
    bench.bench,
    send.send,
    tap.tap,
    record.record,
    replay.replay,
    keygen.keygen,
    demo.demo,
    doctor.doctor,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        say(f"streamgpu {doctor.installed('streamgpu') or '(not installed)'}")
        raise typer.Exit


def _streamgpu(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run camera frames and sensor records from ZeroMQ through the GPU."""


def _unwind_on_signals() -> None:
    """So that a command closes its files and gives its totals, however it is stopped."""
    # A script's background job starts with SIGINT ignored, and Python would leave it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def make_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_streamgpu)
    for command in _COMMANDS:
        app.command()(command)
    return app


def main() -> None:
    _unwind_on_signals()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as JSON is, whatever the locale
    app = make_app()
    start_log()
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="streamgpu", standalone_mode=False))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(INTERRUPTED)
    except (Error, MemoryError) as error:
        problem, status = str(error) or "out of memory", 1
    except OSError as error:
        problem, status = f"{error.filename or 'streamgpu'}: {error.strerror or error}", 1
    except Exception as error:
        # A usage error. Its class is Click's in some versions of Typer, and private in others.
        if not hasattr(error, "format_message"):
            raise
        path = getattr(getattr(error, "ctx", None), "command_path", "streamgpu")
        sentence = re.sub(r"(?<![.?)])$", ".", error.format_message())
        problem, status = f"{sentence} See `{path} --help`.", 2
    say(*problem.splitlines(), error=True)
    sys.exit(status)
