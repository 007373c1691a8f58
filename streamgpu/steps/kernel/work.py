"""A kernel's operation, for the types that its columns turn out to have."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from streamgpu.compiler.declared import Count
from streamgpu.compiler.graph import Value
from streamgpu.compiler.operation import Call, Kernels, Launch, Operation, State
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.source import Standalone
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Tensor
from streamgpu.steps.kernel.arguments import Argument, match
from streamgpu.steps.kernel.glue import Glue
from streamgpu.steps.kernel.launches import TURNS, plan_launches, zeroing
from streamgpu.steps.kernel.tables import Padded
from streamgpu.steps.kernel.twin import Twin, state_name
from streamgpu.steps.own.failures import FLAGS, end_failed

_LENGTH = Tensor.of(np.int32)


def padded(table: Argument) -> tuple[str, Padded]:
    """The column that the host makes of a table that comes in messages."""
    assert table.declared.shape
    capacity = table.declared.shape[0].evaluate({})
    return f"{table.column} as {table.declared}", Padded(table.column, table.dtype, capacity)


@dataclass(frozen=True)
class Work:
    glue: Glue
    source: Standalone
    is_zeroed: bool
    twin: Callable[..., Any] | str
    """Or why there is none."""
    wanted: Sequence[str]
    """What the twin takes."""

    def build(self, scope: Scope) -> None:
        arguments = self.glue.arguments
        read = {name: _read(scope, a) for name, a in arguments.items() if a.role == "input"}
        types = {name: replace(v[0].type, dtype=arguments[name].dtype) for name, v in read.items()}
        types |= {name: each.constant.type for name, each in arguments.items() if each.constant}
        sizes = match(arguments.values(), types)
        for name in *self.glue.sizes, *(name for name in self.wanted if name not in arguments):
            Count(name).evaluate(sizes)
        made = [each for each in arguments.values() if not each.is_read]
        types |= {each.name: each.declared.resolve(types, sizes) for each in made}

        inputs = [value for values in read.values() for value in values]
        kept = tuple((state_name(a.name), types[a.name]) for a in made if a.role == "state")
        twin = callable(self.twin) and Twin(self.twin, self.wanted, arguments, types, sizes)
        operation = Operation(
            self._buffers("output", types) | (FLAGS if twin else {}),
            twin or self._refuse,
            self._kernels(read, types, sizes),
            State(kept) if kept else None,
        )
        results = scope.run(operation, *inputs or [scope.read("seq")])
        if twin:
            end_failed(scope, results)
        outputs = [each.name for each in made if each.role == "output"]
        for name, column in zip(outputs, scope.writes, strict=True):
            scope.write(results[f"({name})"], column, length=results.get(f"len({name})"))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Rejected("device", str(self.twin))

    def _buffers(self, role: str, types: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Their names are in brackets, so that none is one that a `Launch` gives a meaning."""
        buffers = {}
        for name in (name for name, each in self.glue.arguments.items() if each.role == role):
            buffers[f"({name})"] = types[name]
            buffers |= {f"len({name})": _LENGTH} if types[name].is_table else {}
        return buffers

    def _kernels(
        self, read: Mapping[str, list[Value]], types: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> Kernels:
        scratch, tables = self._buffers("scratch", types), {}
        launches: list[Launch | Call] = [
            zeroing(name, type.nbytes)
            for name, type in (self._buffers("output", types) | scratch).items()
            if self.is_zeroed or name.startswith("len")
        ]
        launches += [zeroing("failed", 1)] if callable(self.twin) else []
        words: list[str | int] = []
        inputs = (f"input{i}" for i in range(2 * len(read)))
        for name, each in self.glue.arguments.items():
            address, step, length = f"({name})", types[name].nbytes, f"len({name})"
            if each.constant:
                tables[address], step = each.constant.content, 0
            elif each.role == "state":
                address = state_name(name)
            elif each.role == "input" and (found := read[name][0].type).dtype != each.dtype:
                scratch[address] = types[name]
                launches += _copies(next(inputs), found, address, types[name])
            elif each.role == "input":
                address = next(inputs)
            words += address, step
            if each.kind == "table":
                words.append(next(inputs) if each.is_read else length)
        words += [sizes[name] for name in self.glue.sizes]
        outputs = self._buffers("output", types).values()
        usual = next((math.prod(type.shape) for type in outputs if type.kind == "array"), 1)
        self._check_covered(types, usual)
        launches += plan_launches(self.glue.root, sizes, usual, words, self.glue.has_state)
        scratch |= {TURNS: Tensor.of(np.int32, 2)} if isinstance(launches[-1], Call) else {}
        return Kernels("", tuple(launches), {}, scratch, False, tables, self.source)

    def _check_covered(self, types: Mapping[str, Tensor], usual: int) -> None:
        """A histogram would get a thread for each bin, and so count only the first pixels."""
        for found in self.glue.root.unsized:
            roles = {name: self.glue.arguments[name].role for name in found.indexed & types.keys()}
            if "output" in roles.values() or "threads" in found.words:
                continue  # it has a thread for each result, or strides over its input
            for name in sorted(roles):
                if roles[name] == "input" and types[name].kind == "array":
                    items = math.prod(types[name].shape)
                    if items > usual:
                        problem = f"{found.name} reads {name}[thread], but has only {usual} threads"
                        fix = f"for its {items} items; set `threads`, such as `threads: size`"
                        raise Rejected("shape", f"{found.place}: {problem} {fix}")


def _read(scope: Scope, argument: Argument) -> list[Value]:
    """An input in its declared type; or a table as it is, and its length."""
    name, dtype = argument.column or scope.column, argument.dtype
    if argument.kind == "table":
        return _read_table(scope, argument)
    found = (value := scope.read(name, "biufc")).type.dtype
    is_untyped = found.name in ("float64", "int64")  # as JSON's and Python's numbers come
    if not (is_untyped or np.can_cast(found, dtype, "same_kind" if dtype.kind in "fc" else "safe")):
        fix = f"convert it first, with expr: {dtype}({name})"
        raise Rejected("dtype", f"{argument.name} must be {dtype}, but {name} is {found}; {fix}")
    return [scope.cast(value, dtype.name)]


def _read_table(scope: Scope, argument: Argument) -> list[Value]:
    name = argument.column if scope.has_written(argument.column) else padded(argument)[0]
    binding, wanted = scope.binding(name), argument.dtype
    found = binding.values.type.dtype
    if not binding.length:
        raise Rejected("shape", f"{argument.name} must be a table, but is {binding.values.type}")
    for field in wanted.names or ():
        if field not in (found.names or ()) or found[field] != wanted[field]:
            has = ", ".join(f"{each}: {found[each]}" for each in found.names or ())
            raise Rejected("dtype", f"{name} has no field `{field}: {wanted[field]}`, but {has}")
    return [scope.read(name, "V"), scope.cast(binding.length, "int32")]


def _copies(source: str, found: Tensor, target: str, wanted: Tensor) -> Iterator[Launch]:
    """Of the declared fields, from a table that has others too."""
    [items], fields = found.shape, found.dtype.fields
    assert fields
    for name, (dtype, offset, *_) in (wanted.dtype.fields or {}).items():
        origin = source, found.dtype.itemsize, fields[name][1]
        arguments = items, dtype.itemsize, *origin, target, wanted.dtype.itemsize, offset
        yield Launch("streamgpu_field", items, arguments)
