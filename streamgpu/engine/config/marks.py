"""Chooses ZeroMQ's high-water marks.

A mark counts messages, whatever their size, and can't change once a socket has peers. One that
suits frames makes small messages ten times slower. So the config has to tell which will come.
"""

from streamgpu.compiler.step import RegroupingStep
from streamgpu.engine.config.ends import Input, Output
from streamgpu.engine.config.outline import all_steps, route_of
from streamgpu.engine.config.pipeline import Pipeline

FOR_FRAMES, _FOR_SAMPLES, _FOR_RECORDS = 4, 32, 1000
_ROW_FORMATS = ("json", "msgpack")


def input_mark(pipeline: Pipeline, end: Input) -> int:
    if end.queue:
        return end.queue
    if _expects_records(pipeline, end):
        return _FOR_RECORDS
    return _FOR_SAMPLES if end.dtype else FOR_FRAMES


def sends_small_messages(pipeline: Pipeline, end: Output) -> bool:
    """Whether each is one record."""
    if end.format not in _ROW_FORMATS or not pipeline.inputs:
        return False
    return all(_expects_records(pipeline, source) for source in pipeline.inputs)


def _expects_records(pipeline: Pipeline, end: Input) -> bool:
    if end.dtype or end.format not in ("auto", *_ROW_FORMATS):
        return False
    if "data" in route_of(pipeline).reads:
        return False
    return (
        end.format in _ROW_FORMATS
        or "records" in end.model_fields_set
        or any(output.format in _ROW_FORMATS for output in pipeline.outputs)
        or any(isinstance(step, RegroupingStep) for step in all_steps(pipeline))
    )
