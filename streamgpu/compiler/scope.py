"""What a step sees while it builds: columns to read and write, and rows to remove.

Rows never move within a plan. A row that is filtered out gets a fate, and like one that is null
or that `when` leaves out, it is masked from later work.
"""

from dataclasses import dataclass, field

import numpy as np

from streamgpu.compiler.expression import Expression, parse
from streamgpu.compiler.graph import Binding, Fate, Node, Value
from streamgpu.compiler.operation import Operation
from streamgpu.model.errors import Rejected, suggest
from streamgpu.model.schema import DType, Tensor

_FATE = np.dtype(np.uint16)


@dataclass
class Flow:
    """The columns and the fates of rows at one point in a plan. The lists are the whole plan's."""

    nodes: list[Node]
    fates: list[Fate]
    columns: dict[str, Binding]
    written: dict[str, Binding] = field(default_factory=dict)
    fate: Value | None = None
    """0 while a row lives on, and else 1 + an index into `fates`."""
    regrouped: Binding | None = None

    def fork(self) -> "Flow":
        return Flow(self.nodes, self.fates, dict(self.columns), dict(self.written), self.fate)


class Scope:
    """One step's handle on a flow."""

    def __init__(
        self, flow: Flow, id: str, column: str, writes: tuple[str, ...], when: str | None
    ) -> None:
        self.id, self.column, self.writes = id, column, writes
        self._flow = flow
        self._valid: list[Value] = []
        self.when: Value | None = None
        """True in the rows that `when` chose; None if the step has no `when`."""
        if when:
            self.when = self.condition(parse(when))

    def binding(self, name: str | None = None) -> Binding:
        """A column with its nulls, for a step that handles them itself."""
        name = name or self.column
        if name not in self._flow.columns:
            hint = suggest(name, self._flow.columns) if self._flow.written else "the input has none"
            raise Rejected("column", f"there is no column {name!r}; {hint}")
        return self._flow.columns[name]

    def read(self, name: str | None = None) -> Value:
        """A column of real numbers. Rows where it is null skip the step, and give null."""
        binding = self.binding(name)
        type = binding.values.type
        if type.dtype.kind not in "biuf":
            raise Rejected("dtype", f"needs real numbers, but {name or self.column} is {type}")
        if not type.nbytes:
            raise Rejected("shape", f"{name or self.column} is empty: {type}")
        self._skip_nulls(binding)
        return binding.values

    def read_image(self) -> Value:
        """The step's column as an image. A condition is read as 0 and 1."""
        image = self.read()
        if not image.type.is_image:
            need = "an image of height x width, with up to 4 channels last"
            raise Rejected("shape", f"needs {need}, but {self.column} is {image.type}")
        if image.type.dtype.kind in "iu" and image.type.dtype.itemsize == 8:
            fix = f"convert it first, with expr: float64({self.column})"
            raise Rejected("dtype", f"can't take 64-bit integers; {fix}")
        if image.type.dtype.kind == "b":
            return self.run(parse("uint8(x)").operation({"x": image.type}), image)["result"]
        return image

    def type_of(self, name: str) -> Tensor | None:
        binding = self._flow.columns.get(name)
        return binding.values.type if binding else None

    def run(self, operation: Operation, *inputs: Value) -> dict[str, Value]:
        """Add work on the rows that are alive, chosen by `when`, and not null in what was read."""
        outputs = {name: Value(type) for name, type in operation.outputs.items()}
        # Masking a scalar's work would cost more than doing it.
        is_masked = operation.state or any(value.type.shape for value in inputs)
        active = self._active() if is_masked else None
        node = Node(self.id, operation, inputs, tuple(outputs.values()), active, not self.when)
        self._flow.nodes.append(node)
        return outputs

    def evaluate(self, expression: Expression, into: DType | None = None, **named: Value) -> Value:
        """The value of an expression over columns, or over the values that are named here."""
        names = [*expression.columns, *expression.tests] or ([] if expression.lengths else ["seq"])
        inputs = {name: named.get(name) or self.read(name) for name in names}
        inputs |= {text: self._length(name) for text, name in expression.lengths.items()}
        types = {name: value.type for name, value in inputs.items()}
        return self.run(expression.operation(types, into), *inputs.values())["result"]

    def condition(self, expression: Expression) -> Value:
        """True or false in each row; false where it is null."""
        outer, self._valid = self._valid, []
        result = self.evaluate(expression)
        if result.type.shape:
            fix = "reduce it first, with stats"
            raise Rejected("shape", f"{expression.text!r} is {result.type}, not one value; {fix}")
        known, self._valid = self._all(*self._valid), outer
        return self.compute("x and known", x=result, known=known) if known else self._truth(result)

    def compute(self, text: str, into: DType | None = None, /, **inputs: Value) -> Value:
        """An expression over these values, in every row."""
        operation = parse(text).operation({name: v.type for name, v in inputs.items()}, into)
        result = Value(operation.outputs["result"])
        self._flow.nodes.append(Node(self.id, operation, tuple(inputs.values()), (result,)))
        return result

    def write(
        self,
        values: Value,
        name: str | None = None,
        *,
        valid: Value | None = None,
        length: Value | None = None,
    ) -> None:
        name = name or self.writes[0]
        new = Binding(values, self._all(valid, *self._valid), length)
        if self.when and name in self._flow.columns:
            new = self._merge(self.when, name, new)
        elif self.when:
            new = Binding(values, self._all(new.valid, self.when), length)
        self._flow.columns[name] = self._flow.written[name] = new

    def remove(self, rows: Value | None, fate: Fate) -> None:
        """End the living rows in which `rows` is true; with None, all that an earlier call left."""
        self._flow.fates.append(fate)
        code, inputs = str(len(self._flow.fates)), {}
        if rows:
            code, inputs["rows"] = f"where(rows, {code}, 0)", rows
        if self._flow.fate:
            code, inputs["fate"] = f"where(fate, fate, {code})", self._flow.fate
        self._flow.fate = self.compute(code, _FATE, **inputs)

    def regroup(self, table: Value, length: Value, refused: Value, why: Fate) -> None:
        """End every row, as aggregated unless it was refused. The items of `table` go on."""
        self._flow.regrouped = Binding(table, self._active(), length)
        if self.when:
            self.remove(self.compute("not x", x=self.when), Fate("filtered", self.id))
        self.remove(refused, why)
        self.remove(None, Fate("aggregated", self.id))

    def _active(self) -> Value | None:
        alive = self._flow.fate and self.compute("fate == 0", fate=self._flow.fate)
        return self._all(alive, self.when, *self._valid)

    def _merge(self, when: Value, name: str, new: Binding) -> Binding:
        """The new column in the chosen rows, and the old one in the others."""
        old = self._flow.columns[name]
        before, after = old.values.type, new.values.type
        if after.is_table or before.shape != after.shape or before.dtype.kind not in "biuf":
            raise Rejected(
                "shape",
                f"with `when`, {name} would be {after} in some rows and {before} in others; "
                "write the result `into` a new column",
            )
        same = after.dtype if after.dtype == before.dtype else None
        values = self.compute("where(c, a, b)", same, c=when, a=new.values, b=old.values)
        masks = {key: mask for key, mask in (("a", new.valid), ("b", old.valid)) if mask}
        if not masks:
            return Binding(values)
        text = f"where(c, {'a' if new.valid else True}, {'b' if old.valid else True})"
        return Binding(values, self.compute(text, c=when, **masks))

    def _length(self, name: str) -> Value:
        binding = self.binding(name)
        if not binding.values.type.shape:
            raise Rejected("shape", f"len needs a table or an array, but {name} is a scalar")
        self._skip_nulls(binding)
        most = binding.values.type.shape[0]
        if binding.length:
            return self.compute(f"clip(found, 0, {most})", np.dtype(np.int32), found=binding.length)
        return self.compute(str(most), np.dtype(np.int32), seq=self.binding("seq").values)

    def _skip_nulls(self, binding: Binding) -> None:
        if binding.valid and binding.valid not in self._valid:
            self._valid.append(binding.valid)

    def _truth(self, value: Value) -> Value:
        return value if value.type.dtype.kind == "b" else self.compute("bool(x)", x=value)

    def _all(self, *masks: Value | None) -> Value | None:
        named = {f"m{i}": mask for i, mask in enumerate(masks) if mask}
        if len(named) < 2:
            return next(iter(named.values()), None)
        return self.compute(" and ".join(named), **named)
