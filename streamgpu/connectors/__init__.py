"""Ready-made `python` inputs and outputs. They use only what is public, as your own would."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamgpu import ConfigError

if TYPE_CHECKING:
    from streamgpu.connectors.cameras import video
    from streamgpu.connectors.image_files import images
    from streamgpu.connectors.json_files import jsonl
    from streamgpu.connectors.mqtt import mqtt_in, mqtt_out
    from streamgpu.connectors.parquet_files import parquet
    from streamgpu.connectors.webhooks import webhook

__all__ = ["images", "jsonl", "mqtt_in", "mqtt_out", "parquet", "video", "webhook"]

# Names load on first use, so that each needs only its own library.
_HOMES = {
    "images": "image_files",
    "jsonl": "json_files",
    "mqtt_in": "mqtt",
    "mqtt_out": "mqtt",
    "parquet": "parquet_files",
    "video": "cameras",
    "webhook": "webhooks",
}
_EXTRAS = {"av": ("video", "av"), "paho": ("mqtt", "paho-mqtt"), "pyarrow": ("arrow", "pyarrow")}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'streamgpu.connectors' has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        if not (needed := _EXTRAS.get(str(error.name).partition(".")[0])):
            raise
        extra, package = needed
        raise ConfigError(f"{name} needs {package}: pip install 'streamgpu[{extra}]'") from None
