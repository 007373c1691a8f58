import json
import re
from typing import TYPE_CHECKING, Annotated

import typer

from streamgpu.cli.options import Config
from streamgpu.cli.terminal import say
from streamgpu.model.errors import Error, Rejected, suggest

if TYPE_CHECKING:
    from streamgpu.compiler.route import Route
    from streamgpu.engine.config.pipeline import Pipeline
    from streamgpu.model.schema import Tensor

Shape = Annotated[
    str | None,
    typer.Option(
        help="Of a frame: height, width, channels. Default: 1080x1920x3, or 65536 samples."
    ),
]
Dtype = Annotated[str | None, typer.Option(help="Of a frame. Default: uint8, or as samples are.")]
Record = Annotated[
    str | None,
    typer.Option(metavar="JSON", help="A sample record. Default: every field is one number."),
]


def explain(
    config: Config,
    shape: Shape = None,
    dtype: Dtype = None,
    record: Record = None,
    source: Annotated[bool, typer.Option("--source", help="Print the generated CUDA.")] = False,
) -> None:
    """Show columns, fused kernels and memory, without a GPU."""
    from streamgpu.cli.explanation import describe, sample_columns
    from streamgpu.engine.config.outline import caller, caller_input, named_outputs, route_of
    from streamgpu.engine.config.pipeline import Pipeline
    from streamgpu.engine.config.stream_values import StreamValues
    from streamgpu.wire.formats import JPEG_FORMATS

    pipeline = Pipeline.load(config)
    route = route_of(pipeline) if pipeline.outputs else route_of(pipeline, caller(None))
    frame, fields = parse_sample(pipeline, route, shape, dtype, record)
    try:
        values = StreamValues(pipeline.streams)
        columns = sample_columns(caller_input(pipeline), route, frame, fields, values)
        bare = [n for n, end in named_outputs(pipeline).items() if end.format in JPEG_FORMATS]
        lines = list(describe(route, columns, source=source, bare=bare))
    except Rejected as error:
        fix = "give the input's real type with --shape, --dtype or --record"
        raise Error(f"{config}: {error} ({fix})") from None
    say(*lines)


def parse_sample(
    pipeline: "Pipeline", route: "Route", shape: str | None, dtype: str | None, record: str | None
) -> tuple["Tensor | None", dict[str, object]]:
    """The type of a message's frame, if it has one, and its fields."""
    from streamgpu.wire.arrays import parse_dtype

    fields = _parse_record(record or "{}")
    has_steps = any(each.steps for each in route.walk())
    is_frame = shape or dtype or (not record and ("data" in route.reads or not has_steps))
    usual = "1080x1920x3", "uint8"
    if raw := pipeline.inputs and pipeline.inputs[0].dtype:
        usual = "65536", parse_dtype(raw).name
    elif route.is_sampled:
        usual = "65536", "float32"
    return _parse_frame(shape or usual[0], dtype or usual[1]) if is_frame else None, fields


def _parse_frame(shape: str, dtype: str) -> "Tensor":
    from streamgpu.model.schema import Tensor

    integers = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]
    others = "float16", "float32", "float64", "complex64", "complex128"
    if dtype not in (known := ["bool", *integers, *others]):
        raise Error(f"--dtype: there is no {dtype!r}; {suggest(dtype, known)}")
    if not re.fullmatch(r"[0-9]{1,9}([x,][0-9]{1,9}){0,15}", shape):
        raise Error(f"--shape must be like 1080x1920x3 or 4096, got {shape!r}")
    computed = "float32" if dtype == "float16" else dtype
    return Tensor.of(computed, *map(int, re.split("[x,]", shape)))


def _parse_record(text: str) -> dict[str, object]:
    try:
        record = json.loads(text)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise Error(f"""--record must be a JSON map, like '{{"value": 1}}', got {text!r}""")
    return record
