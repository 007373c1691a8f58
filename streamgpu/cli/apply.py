from pathlib import Path
from typing import Annotated

import typer

from streamgpu.cli.options import Config, Dates, Decimal, Device, Stack
from streamgpu.cli.terminal import quiet_opencv, say
from streamgpu.model.errors import Error


def apply(
    config: Config,
    file: Annotated[
        Path, typer.Argument(help="CSV, JSON Lines, JSON, .npy, .mcap, a video or images.")
    ],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A .jsonl or .csv file. Default: standard output."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose steps and `send` to use. Default: the first."),
    ] = None,
    device: Device = None,
    stream: Annotated[
        str | None, typer.Option(help="The stream of rows without a key. Default: the file's name.")
    ] = None,
    stack: Stack = False,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Run a pipeline over a file of records or a video, without sockets."""
    quiet_opencv()
    from streamgpu.cli.feeding import calls_for, choose_output, results_of
    from streamgpu.cli.results import open_results
    from streamgpu.engine.config.outline import named_outputs
    from streamgpu.engine.config.pipeline import Pipeline
    from streamgpu.engine.offline import Offline
    from streamgpu.engine.watching.ledger import summary
    from streamgpu.wire.files.cells import Notation

    pipeline = Pipeline.load(config)
    for read in config, file, pipeline.streams:
        if out and isinstance(read, Path) and out.exists() and read.exists() and out.samefile(read):
            raise Error(f"{out} is being read, and would be overwritten; give -o another name")
    chosen, names = choose_output(pipeline, output), list(named_outputs(pipeline))
    with open_results(out) as write, Offline(pipeline, chosen, device) as run:
        calls = calls_for(run, pipeline, file, stream, Notation(decimal, dates), stack)
        if len(names) > 1:
            say(f"as for {output or names[0]}, of {', '.join(names)}; --output chooses", error=True)
        for batch in results_of(run, calls):
            write(batch)
        totals = run.stats()
        say(summary(totals), error=True)
        if totals["failed"] or 0 < totals["received"] == totals["rejected"]:
            raise Error("rows failed" if totals["failed"] else "every row was rejected")
