"""A kernel on the CPU: the user's NumPy function, called for each row."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgpu.model.errors import suggest
from streamgpu.model.schema import Array, Tensor
from streamgpu.steps.kernel.arguments import Argument
from streamgpu.steps.kernel.tables import to_table
from streamgpu.steps.own.failures import Unusable, attempt, flags


def wanted_by(function: Callable[..., Any], known: Collection[str]) -> list[str]:
    """The names that it takes. Raises `ValueError` if it needs another."""
    wanted = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if name in known:
            wanted.append(name)
        elif parameter.default is parameter.empty:
            problem = f"takes {name!r}, which is no input, parameter, state or size"
            raise ValueError(f"cpu: the function {problem}; {suggest(name, known)}")
    return wanted


@dataclass(frozen=True)
class Twin:
    """An operation's `cpu`. Inputs and outputs are in order, each table before its length.

    The `FLAGS` follow the outputs.
    """

    function: Callable[..., Any]
    wanted: Collection[str]
    arguments: Mapping[str, Argument]
    types: Mapping[str, Tensor]
    sizes: Mapping[str, int]

    def __call__(self, /, *columns: Array, **state: Array) -> tuple[Array, ...]:
        rows, given = len(columns[0]), iter(columns)
        kept = [name for name, each in self.arguments.items() if each.role == "state"]
        inputs, outputs, fixed = {}, {}, dict[str, Any](self.sizes)
        for name, each in self.arguments.items():
            is_table = each.kind == "table"
            if each.constant:
                fixed[name] = each.constant.array[()]
            elif each.role == "input":
                inputs[name] = _read_only(next(given)), next(given) if is_table else None
            elif each.role == "output":
                values = np.zeros((rows, *self.types[name].shape), each.dtype)
                outputs[name] = [values, *[np.zeros(rows, np.int32)] * is_table]

        def run(row: int, _: int) -> None:
            known = dict(fixed)
            for name, (values, length) in inputs.items():
                known[name] = values[row] if length is None else values[row, : length[row]]
            for name in kept:
                known[name] = state[state_name(name)][state["slots"][row], ...]
            before = {name: known[name].copy() for name in kept}
            try:
                returned = self.function(**{name: known[name] for name in self.wanted})
                for name, result in self._by_name(returned, outputs).items():
                    self._store(name, result, row, *outputs[name])
            except BaseException:  # a row that fails leaves no trace
                for name in kept:
                    known[name][...] = before[name]
                raise

        errors = attempt(run, rows, singly=True)
        return *(part for parts in outputs.values() for part in parts), *flags(errors, rows)

    def _by_name(self, returned: Any, outputs: Collection[str]) -> Mapping[str, Any]:
        if isinstance(returned, Mapping) and returned.keys() == set(outputs):
            return returned
        if len(outputs) > 1 or returned is None:
            need = "a dict of " * (len(outputs) > 1) + ", ".join(outputs)
            raise Unusable(f"the `cpu` function must return {need}, got {returned!r:.60}")
        return dict.fromkeys(outputs, returned)

    def _store(
        self, name: str, result: Any, row: int, values: Array, lengths: Array | None = None
    ) -> None:
        type = self.types[name]
        try:
            if lengths is not None:
                lengths[row] = len(table := to_table(result, type.dtype))
                values[row, : len(table)] = table[: type.shape[0]]
            elif np.shape(result) == type.shape:
                values[row] = result
            else:
                raise ValueError(f"its shape is {np.shape(result)}")
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            cause = f"the `cpu` function's {name} must be {type}: {error}"
            raise Unusable(cause) from None


def state_name(name: str) -> str:
    """Which can't be `slots`, or an input's."""
    return f"state_{name}"


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
