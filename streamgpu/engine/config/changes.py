"""What is said of a config before it comes into use."""

import logging

from streamgpu.engine.config.outline import named_inputs, named_outputs
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.sections import Limits
from streamgpu.model.errors import ConfigError
from streamgpu.transport.sockets import is_local

log = logging.getLogger("streamgpu")

_ADJUSTABLE_LIMITS = ("streams", "idle")


def check_change(old: Pipeline, new: Pipeline) -> None:
    """Raises `ConfigError` if a running engine can't go from one to the other."""
    before, after = _fixed(old), _fixed(new)
    if changed := [f"`{key}`" for key in before if before[key] != after[key]]:
        raise ConfigError(f"{' and '.join(changed)} can change only with a restart")


def explained(error: ConfigError, old: Pipeline) -> ConfigError:
    """An address may be in use by the config that is running."""
    ends = *old.inputs, *old.outputs
    if any(f"can't bind {address}:" in str(error) for end in ends for address in end.bind):
        return ConfigError(f"{error}; a bound socket's type, keys and queue need a restart")
    return error


def warn_of_open_binds(pipeline: Pipeline) -> None:
    for name, end in (*named_inputs(pipeline).items(), *named_outputs(pipeline).items()):
        for address in () if end.curve else end.bind:
            scheme, _, place = address.partition("://")
            if scheme == "tcp" and not is_local(place.rpartition(":")[0]):
                log.warning(
                    "%s: %s binds %s without keys, so anyone who can reach it may use it; "
                    "bind 127.0.0.1, or set `curve`",
                    *(pipeline.name, name, address),
                )


def _fixed(pipeline: Pipeline) -> dict[str, object]:
    limits = (key for key in Limits.model_fields if key not in _ADJUSTABLE_LIMITS)
    return {
        "name": pipeline.name,
        "device": pipeline.device,
        "state.path": pipeline.state and pipeline.state.path,
        **{f"limits.{key}": getattr(pipeline.limits, key) for key in limits},
    }
