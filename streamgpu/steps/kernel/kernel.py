from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from streamgpu.compiler.declared import Counted, Declaration, Declared
from streamgpu.compiler.derived import Derived
from streamgpu.compiler.functions import Function
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Name
from streamgpu.compiler.source import Standalone
from streamgpu.compiler.step import Step
from streamgpu.model.errors import suggest
from streamgpu.steps.kernel.arguments import (
    POSITION,
    USUAL_SIZES,
    Argument,
    Given,
    Role,
    check_sizes,
    from_signature,
    make_argument,
    named_sizes,
)
from streamgpu.steps.kernel.glue import Glue
from streamgpu.steps.kernel.launches import ONCE, Launches, Stage
from streamgpu.steps.kernel.program import CudaFile, Parameter
from streamgpu.steps.kernel.twin import wanted_by
from streamgpu.steps.kernel.work import Work, padded


def _identifier(name: str) -> str:
    if not (name.isidentifier() and name.isascii()):
        raise ValueError("must be a name in C; to read such a column, use `parameters`")
    return name


Identifier = Annotated[str, AfterValidator(_identifier)]


class Kernel(Step):
    """Runs your own CUDA function for each row; [Your own kernels](kernels.md) is its manual.

    The function takes what it needs by name: the step's column as `data`, what it writes as
    `result`, and its number among the row's threads as `thread`. Without a `cpu` function it needs
    a GPU. Whether the two agree is up to them.

    ```yaml
    - kernel: {file: invert.cu, cpu: invert.py:invert}
    ```
    """

    main = "file"

    file: CudaFile
    """CUDA C++. It is read and compiled with the config."""
    inputs: dict[Identifier, Declared] | None = None
    """The columns that it reads, with their types. Default: `data`, as the function takes it."""
    outputs: dict[Identifier, Declared] | None = Field(default=None, min_length=1)
    """The columns that it writes. Default: `result`, in the shape of `data`."""
    parameters: dict[Identifier, Given] | None = None
    """Numbers, lists, files or `{column: name}`."""
    scratch: dict[Identifier, Declared] | None = None
    """Working memory for each row."""
    state: dict[Identifier, Declared] | None = None
    """Memory for each stream, which starts as zeros and lasts from row to row."""
    function: Name | None = None
    """Default: the file's name."""
    threads: Counted | None = None
    """For each row. Default: one for each item of the first array in `outputs`, if the
    function takes `thread`, and else 1."""
    repeat: Counted = ONCE
    """How often it runs for each row."""
    launches: tuple[Launches, ...] = Field(default=(), json_schema_extra={"format": "list"})
    """In place of `function`. Each has a `function` or `launches`, `threads` and `repeat`."""
    zeroed: bool = True
    """Outputs and scratch start as zeros. `false` saves that time, if it writes all of them."""
    cpu: Function | None = None
    """The same work for one row in NumPy, for where there is no GPU."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.function and self.launches:
            raise ValueError("takes either `function` or `launches`")
        arguments = self._arguments
        known = [*arguments, *POSITION, *self._sizes]
        for parameter in self._parameters:
            if parameter.name not in known:
                usual = ["data"] * (not self.inputs) + ["result"] * (not self.outputs)
                hint = suggest(parameter.name, {*known, *usual})
                problem = f"{parameter.name!r} is in none of `inputs`, `parameters` and `outputs`"
                raise ValueError(f"{parameter.place}: {problem}, and no built-in name; {hint}")
        if clash := {*named_sizes(arguments.values())} & {*arguments, *POSITION}:
            raise ValueError(f"the name {min(clash)!r} is taken, so a size can't have it")
        taken = {parameter.name for parameter in self._parameters}
        for each in arguments.values():
            if each.role != "input" and each.name not in taken:
                place = self._root.signatures[-1].place
                raise ValueError(f"{place}: no function takes {each.spelling}")
        if not self._outputs:
            raise ValueError("needs `outputs`, or a function that takes `result`")
        if self.column and all(each.column for each in self._inputs):
            raise ValueError("`column` is what the input `data` reads, but it has no such input")
        counts = [count for each in arguments.values() for count in each.declared.shape or ()]
        counts += [n for stage in self._root.walk() for n in (stage.threads, stage.repeat) if n]
        check_sizes(counts, arguments)
        self._check_usual_threads()
        _ = self._work
        return self

    def _check_usual_threads(self) -> None:
        """Where the default can't be what is meant, the kernel would run, and do part of a row."""
        for found in self._root.unsized:
            start = f"{found.place}: {found.name}"
            if "threadIdx" in found.words and not found.takes_thread:
                problem = "uses threadIdx, which counts within a block and not within the row"
                raise ValueError(f"{start} {problem}; take `int thread` as a parameter")
            if found.takes_thread and all(each.kind != "array" for each in self._outputs):
                problem = "takes `thread`, but no output is an array that says how many there are"
                raise ValueError(f"{start} {problem}; set `threads`, such as `threads: size`")

    def reads(self, column: str) -> tuple[str, ...]:
        return tuple(each.column or column for each in self._inputs if each.kind != "table")

    def derived(self) -> dict[str, Derived]:
        tables = (padded(each) for each in self._inputs if each.kind == "table")
        return super().derived() | dict(tables)

    def writes(self, column: str) -> tuple[str, ...]:
        data, names = self._arguments.get("data"), [each.name for each in self._outputs]
        if "result" in names:
            is_alike = data and data.is_read and data.kind == self._arguments["result"].kind
            own = self._arguments["data"].column or column if is_alike else self.name()
            names[names.index("result")] = self.into or own
        elif self.into:
            names[0] = self.into
        return tuple(names)

    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(place.path for place, _ in self.file.lines))

    def own_source(self) -> Standalone:
        return self._work.source

    def why_gpu(self) -> str | None:
        fix = "give it a NumPy twin, with `cpu: file.py:function`"
        return None if self.cpu else f"the kernel {self.file.path.name} needs a GPU; or {fix}"

    def build(self, scope: Scope) -> None:
        self._work.build(scope)

    @cached_property
    def _root(self) -> Stage:
        function = None if self.launches else self.function or self.file.path.stem
        whole = Launches(
            function=function, threads=self.threads, repeat=self.repeat, launches=self.launches
        )
        return Stage.of(whole, self.file)

    @cached_property
    def _parameters(self) -> list[Parameter]:
        return [each for signature in self._root.signatures for each in signature.parameters]

    @cached_property
    def _arguments(self) -> dict[str, Argument]:
        arguments: dict[str, Argument] = {}
        for name, role, declared in self._declarations():
            given = (self.parameters or {}).get(name) if role == "input" else None
            each = arguments[name] = make_argument(name, role, declared, arguments, given)
            if each.kind == "table" and role == "input" and not each.column:
                if not self.column:
                    raise ValueError("name the table that `data` is, with `column`")
                arguments[name] = replace(each, column=self.column)
        return arguments

    def _declarations(self) -> Iterator[tuple[str, Role, Declaration]]:
        inputs, outputs = dict(self.inputs or {}), self.outputs or {}
        others = {*outputs, *(self.scratch or {}), *(self.state or {})}
        for name in *{"data"} - others, *(self.parameters or {}):
            if name not in inputs and (found := from_signature(name, self._parameters)):
                inputs = {name: found} | inputs if name == "data" else inputs | {name: found}
            elif name not in inputs and name in (self.parameters or {}):
                place = self._root.signatures[-1].place
                raise ValueError(f"{place}: no function takes the parameter {name!r}")
        if not outputs and (found := from_signature("result", self._parameters)):
            if found.shape is None and "data" not in inputs:
                raise ValueError("needs `outputs`, as there is no `data` to give `result` a shape")
            outputs = {"result": replace(found, like="data") if found.shape is None else found}
        roles: dict[Role, dict[str, Declaration] | None]
        roles = {"input": inputs, "output": outputs, "scratch": self.scratch, "state": self.state}
        for role, listed in roles.items():
            yield from ((name, role, declared) for name, declared in (listed or {}).items())

    @property
    def _inputs(self) -> list[Argument]:
        return [each for each in self._arguments.values() if each.role == "input"]

    @property
    def _outputs(self) -> list[Argument]:
        return [each for each in self._arguments.values() if each.role == "output"]

    @property
    def _sizes(self) -> list[str]:
        names = dict.fromkeys([*named_sizes(self._arguments.values()), *USUAL_SIZES])
        return [name for name in names if name not in self._arguments]

    @cached_property
    def _work(self) -> Work:
        taken = {parameter.name for parameter in self._parameters}
        sizes = [name for name in self._sizes if name in taken]
        glue = Glue(self.file, self._root, self._arguments, sizes)
        given = [n for n, each in self._arguments.items() if each.is_read or each.role == "state"]
        wanted = wanted_by(self.cpu, [*given, *self._sizes]) if self.cpu else []
        return Work(glue, glue.source(), self.zeroed, self.cpu or self.why_gpu() or "", wanted)
