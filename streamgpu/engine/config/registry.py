"""Steps by the names and in the forms that configs use."""

from typing import Any

from pydantic import ValidationError, ValidationInfo

from streamgpu import steps
from streamgpu.compiler.files import config_folder
from streamgpu.compiler.step import Step
from streamgpu.engine.config.plugin_steps import expand, plugin_kind
from streamgpu.engine.config.sections import folder_of
from streamgpu.model.plugins import load_plugin, warn_of_hidden


class InvalidStep(ValueError):
    """Carries a step's own errors out of the validation of its pipeline."""

    def __init__(self, kind: type[Step], error: ValidationError) -> None:
        super().__init__(f"{kind.name()}: {error}")
        self.kind, self.error = kind, error


def step_kinds() -> dict[str, type[Step]]:
    """The built-in ones."""
    return {kind.name(): kind for kind in (getattr(steps, name) for name in steps.__all__)}


def make_step(written: Any, info: ValidationInfo) -> Step:
    """From `name`, `{name: value}` or `{name: {parameters}}`."""
    if isinstance(written, Step):
        return written
    if isinstance(written, str):
        written = {written: None}
    if not isinstance(written, dict) or not written:
        raise ValueError("a step is `name`, `name: value` or `name: {parameters}`")
    (name, value), *others = written.items()
    if others:
        fix = f"start another step with `-`, or indent {others[0][0]!r} under {name!r}"
        raise ValueError(f"a step has one name, but this has {len(written)}: {fix}")
    kinds = step_kinds()
    warn_of_hidden("step", tuple(kinds))
    plugin = None if name in kinds else load_plugin("step", str(name), kinds)
    kind = kinds.get(name) or plugin_kind(name, plugin)
    if value is not None and not isinstance(value, dict):
        if kind.main is None:
            raise ValueError(f"{name} takes its parameters by name, as in `{name}: {{key: value}}`")
        value = {kind.main: value}
    before = config_folder.set(folder_of(info))
    try:
        step = kind(**{str(key): item for key, item in (value or {}).items()})
        return step if plugin is None else expand(plugin, step)
    except ValidationError as error:
        raise InvalidStep(kind, error) from None
    finally:
        config_folder.reset(before)
