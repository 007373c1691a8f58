"""`streamgpu bench`: a user's pipeline in the real engine, between peers of its own."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from streamgpu.cli.explain import Dtype, Record, Shape, parse_sample
from streamgpu.cli.options import Config, Device, Stack
from streamgpu.cli.terminal import quiet_opencv, say
from streamgpu.model.errors import Error


def bench(
    config: Config,
    shape: Shape = None,
    dtype: Dtype = None,
    record: Record = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="FILE", help="A video, image, folder or .npy file to send."
        ),
    ] = None,
    stack: Stack = False,
    streams: Annotated[int, typer.Option(min=1, max=10**7, help="Cameras, or keys.")] = 4,
    rows: Annotated[int, typer.Option(min=1, max=10**7, help="Records in a message.")] = 1,
    seconds: Annotated[float, typer.Option(min=0.1, max=600, help="Of each of three phases.")] = 3,
    rate: Annotated[
        float | None,
        typer.Option(
            min=0.1, max=1e12, help="Rows a second for the latency. Default: half of flat out."
        ),
    ] = None,
    device: Device = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a timeline that Perfetto opens.")
    ] = None,
) -> None:
    """Measure a pipeline's rate, latency and bottleneck."""
    quiet_opencv()
    from streamgpu.cli.bench.load import draw_frames, make_load, read_frames
    from streamgpu.cli.bench.report import measure, to_lines
    from streamgpu.cli.bench.rig import open_rig
    from streamgpu.cli.bench.wiring import model_input, with_outputs, with_values
    from streamgpu.cli.frames import open_clips
    from streamgpu.engine.config.outline import route_of
    from streamgpu.engine.config.pipeline import Pipeline, check_device

    if math.isnan(seconds + (rate or 0)):
        raise Error("--seconds and --rate must be numbers, not nan")
    if inputs and (shape or dtype):
        raise Error("--input has its own shape and type; leave out --shape and --dtype")
    pipeline, listed = with_values(with_outputs(Pipeline.load(config)))
    check_device(device or pipeline.device)
    route = route_of(pipeline)
    frame, fields = parse_sample(pipeline, route, shape, dtype, record)
    if rows > 1 and (inputs or frame):
        raise Error(
            "--rows is for records, as a frame is a message; give --record, or leave it out"
        )
    if streams > pipeline.limits.streams:
        raise Error(f"--streams is over limits.streams ({pipeline.limits.streams:,}); lower it")
    if inputs:
        frames = read_frames([clip for name in inputs for clip in open_clips(name, stack=stack)])
    else:
        frames = draw_frames(frame, pipeline.limits.message_size) if frame else []
    load = make_load(route, model_input(pipeline).records, frames, fields, streams, rows, listed)
    if trace:  # fails now, and not after the measuring
        is_new = not trace.exists()
        trace.open("a").close()
        if is_new:
            trace.unlink()
    say(f"measuring {pipeline.name}, in three phases of {seconds:g} s", error=True)
    with open_rig(pipeline, load, device, seconds) as rig:
        report = measure(rig, rate, trace)
    say(*[json.dumps(report)] if as_json else to_lines(report))
    if trace:
        say(f"wrote {trace}, for https://ui.perfetto.dev", error=True)
