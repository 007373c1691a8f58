"""Another package's step: a function from the config's parameters to one of our steps."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pydantic import create_model

from streamgpu.compiler.step import Step
from streamgpu.model.errors import ConfigError


def plugin_kind(name: str, function: Any) -> type[Step]:
    """Validates its parameters as those of any step are. The first is the main one."""
    try:
        signature = inspect.signature(function, eval_str=True)
        if taken := {*signature.parameters} & {*dir(Step)}:
            raise TypeError(f"none can be named {min(taken)!r}")
        fields: dict[str, Any] = {
            key: (
                Any if each.annotation is each.empty else each.annotation,
                ... if each.default is each.empty else each.default,
            )
            for key, each in signature.parameters.items()
        }
        kind = create_model(name, __base__=_named(name, Step), **fields)
    except Exception as error:
        need = "its entry point must be a function with plain parameters"
        raise ConfigError(f"the step {name!r} is broken: {need} ({error})") from None
    kind.main = next(iter(fields), None)
    return kind


def expand(function: Callable[..., Any], written: Step) -> Step:
    """The step that it makes, under the plugin's name and with the config's common keys."""
    name, own = written.name(), inspect.signature(function).parameters
    try:
        made = function(**{key: getattr(written, key) for key in own})
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None
    except (Exception, SystemExit) as error:
        raise ConfigError(f"the step {name!r} is broken: it raised {error!r}") from None
    if not isinstance(made, Step):
        need = f"it must return one of `streamgpu.steps`, got {made!r:.60}"
        raise ConfigError(f"the step {name!r} is broken: {need}")
    common = {key: value for key, value in _given(written).items() if key not in own}
    return _named(name, type(made))(**{**_given(made), **common})


def _given(step: Step) -> Mapping[str, Any]:
    fields = type(step).model_fields
    return {fields[key].alias or key: getattr(step, key) for key in step.model_fields_set}


@cache
def _named(name: str, kind: type[Step]) -> type[Step]:
    """One class for each, so that the steps of an unchanged config are equal."""
    members = {"name": classmethod(lambda _: name), "__module__": __name__}
    return type(kind.__name__, (kind,), members)
