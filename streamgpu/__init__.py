"""Camera frames and sensor records from ZeroMQ, through the GPU, and out again."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamgpu import steps
    from streamgpu.engine.config.ends import Input, Output
    from streamgpu.engine.config.pipeline import Pipeline
    from streamgpu.engine.engine import Engine
    from streamgpu.model.errors import ConfigError, DeviceError, Error, Rejected
    from streamgpu.model.times import Time

__all__ = [
    "ConfigError",
    "DeviceError",
    "Engine",
    "Error",
    "Input",
    "Output",
    "Pipeline",
    "Rejected",
    "Time",
    "steps",
]

# Names load on first use, so that `streamgpu.client` brings in neither OpenCV nor pydantic.
_HOMES = {
    "Engine": "engine.engine",
    "Input": "engine.config.ends",
    "Output": "engine.config.ends",
    "Pipeline": "engine.config.pipeline",
    "Time": "model.times",
}


def _load(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'streamgpu' has no attribute {name!r}")
    if name == "steps":
        return import_module("streamgpu.steps")
    return getattr(import_module(f"streamgpu.{_HOMES.get(name, 'model.errors')}"), name)


if not TYPE_CHECKING:  # or a type checker would take any misspelt name
    __getattr__ = _load
