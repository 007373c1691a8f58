"""Expressions: a subset of Python over columns, which is parsed and never evaluated."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from streamgpu.compiler import terms
from streamgpu.compiler.derived import TextTest
from streamgpu.compiler.memory import Memory
from streamgpu.compiler.operation import Operation, View, c_type
from streamgpu.compiler.translate import CONSTANTS, FUNCTIONS, OPERATORS, translate
from streamgpu.model.errors import ConfigError, Rejected, suggest
from streamgpu.model.schema import Array, DType, Tensor

_MAX_NODES = 400
_MAX_DEPTH = 200  # each level takes several of Python's 1,000 frames, to check and to run


class Expression:
    """A checked expression, with the names that it needs values for."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.target: str | None = None
        self.columns: list[str] = []
        self.lengths: dict[str, str] = {}
        self.tests: dict[str, TextTest] = {}
        self.memories: dict[str, tuple[Memory, Expression]] = {}
        self._wide = False
        try:
            statements = ast.parse(text.strip()).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ConfigError(f"can't read {text!r}: {getattr(error, 'msg', error)}") from None
        match statements:
            case [ast.Expr(tree)]:
                pass
            case [ast.Assign([ast.Name(target)], tree)]:
                self.target = target
            case _:
                raise ConfigError(f"{text!r} must be one expression, or `name = expression`")
        _check_size(tree)
        self._tree = self._check(tree)

    @property
    def reads(self) -> tuple[str, ...]:
        inner = (name for _, expression in self.memories.values() for name in expression.reads)
        return (*self.columns, *self.lengths.values(), *self.tests, *inner)

    def walk(self) -> Iterator["Expression"]:
        """This expression, and those whose past it reads."""
        yield self
        for _, inner in self.memories.values():
            yield from inner.walk()

    def operation(self, types: Mapping[str, Tensor], into: DType | None = None) -> Operation:
        """The work for inputs of these types. An integer result saturates to `into`, if given."""
        arrays = [type for type in types.values() if type.shape]
        widest = max(arrays, key=lambda type: len(type.shape), default=Tensor.of(bool))
        for name, type in types.items():
            if type.shape not in ((), widest.shape, widest.shape[:2] if widest.is_image else ()):
                raise Rejected("shape", f"{name} is {type}, which doesn't match {widest}")
        columns = {name: terms.column(i, types[name].dtype) for i, name in enumerate(types)}
        try:
            term = translate(self._tree, columns, terms.Arithmetic(self._real(types)))
        except TypeError as error:
            raise Rejected("dtype", str(error)) from None
        if term.dtype.kind in "iu" and not self._is_cast_to(term.dtype):
            term = terms.cast(term, term.narrowest if into is None or into.kind == "b" else into)
        output = replace(widest, dtype=term.dtype)

        def cpu(*inputs: Array) -> Array:
            axes = 1 + len(output.shape)
            aligned = [array.reshape(array.shape + (1,) * (axes - array.ndim)) for array in inputs]
            with np.errstate(all="ignore"):
                result = term.numpy(aligned)
            shape = (len(inputs[0]), *output.shape)
            return np.asarray(result) if result.shape == shape else np.full(shape, result)

        parameters = ", ".join(f"{c_type(t.dtype)} v{i}" for i, t in enumerate(types.values()))
        function = f"[]({parameters}) {{ return {c_type(term.dtype)}({term.cuda}); }}"
        view = View("arithmetic.cuh", f"elementwise<{output.extent[2]}>", output, (function,))
        return Operation.of_views(cpu, view)

    def _is_cast_to(self, dtype: DType) -> bool:
        return isinstance(self._tree, ast.Call) and ast.unparse(self._tree.func) == dtype.name

    def _real(self, types: Mapping[str, Tensor]) -> DType:
        """float32 for arrays that it holds exactly, or for float32 scalars; else float64."""
        dtypes = [type.dtype for type in types.values() if type.shape]
        if not dtypes:
            dtypes = [type.dtype for type in types.values() if type.dtype.kind in "fc"]
        narrow = dtypes and all(np.can_cast(dtype, np.complex64) for dtype in dtypes)
        return np.dtype(np.float32 if narrow and not self._wide else np.float64)

    def _check(self, node: ast.expr) -> ast.expr:
        """The tree in the few forms that `translate` knows. Notes the names on the way."""
        check = self._check
        match node:
            case ast.Constant(bool() | int() | float() | complex()):
                return node
            case ast.Name(name) | ast.Attribute(ast.Name("np"), name) if name in CONSTANTS:
                return ast.Constant(CONSTANTS[name])
            case ast.Name(name):
                if name not in self.columns:
                    self.columns.append(name)
                return node
            case ast.UnaryOp(op, operand):
                return ast.UnaryOp(op, check(operand))
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return ast.BinOp(check(left), op, check(right))
            case ast.BoolOp(op, values):
                return ast.BoolOp(op, [check(value) for value in values])
            case ast.IfExp(test, body, orelse):
                return ast.IfExp(check(test), check(body), check(orelse))
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]) if _is_text(right):
                return self._member(left, [right], negate=isinstance(op, ast.NotEq))
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]) if _is_text(left):
                return self._member(right, [left], negate=isinstance(op, ast.NotEq))
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as op], [ast.Tuple(items) | ast.List(items)]
            ) if items:
                return self._member(left, items, negate=isinstance(op, ast.NotIn))
            case ast.Compare(left, ops, others) if all(type(op) in OPERATORS for op in ops):
                return ast.Compare(check(left), ops, [check(other) for other in others])
            case ast.Call(ast.Name("len"), [ast.Name(name)], []):
                self.lengths[f"len({name})"] = name
                return ast.Name(f"len({name})")
            case ast.Call(ast.Name("previous" | "latest" as function), [inner], []):
                self.memories[ast.unparse(node)] = function, parse(ast.unparse(inner))
                return ast.Name(ast.unparse(node))
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), arguments, []):
                return self._call(name, arguments)
        raise ConfigError(f"`{ast.unparse(node)}` can't be used in an expression")

    def _call(self, name: str, arguments: list[ast.expr]) -> ast.expr:
        if name == "len":
            raise ConfigError("len takes the name of one column")
        if name in ("previous", "latest"):
            raise ConfigError(f"{name} takes 1 argument, as in {name}(value)")
        if name not in FUNCTIONS:
            known = [*FUNCTIONS, "len", "previous", "latest"]
            raise ConfigError(f"unknown function {name!r}; {suggest(name, known)}")
        if len(arguments) != FUNCTIONS[name][0]:
            raise ConfigError(f"{name} takes {FUNCTIONS[name][0]} arguments, got {len(arguments)}")
        self._wide |= name in ("float64", "complex128")
        return ast.Call(ast.Name(name), [self._check(argument) for argument in arguments], [])

    def _member(self, value: ast.expr, choices: list[Any], *, negate: bool) -> ast.expr:
        found: ast.expr
        if isinstance(value, ast.Name) and all(map(_is_text, choices)):
            texts = frozenset(choice.value for choice in choices)
            found = ast.Name(f"{value.id} in {sorted(texts)}")
            self.tests[found.id] = TextTest(value.id, texts)
        else:
            value = self._check(value)
            tests = [ast.Compare(value, [ast.Eq()], [self._check(item)]) for item in choices]
            found = ast.BoolOp(ast.Or(), [*tests])
        return ast.UnaryOp(ast.Not(), found) if negate else found


def _check_size(tree: ast.expr) -> None:
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.expr)]
    if len(nodes) > _MAX_NODES or _depth(tree) > _MAX_DEPTH:
        raise ConfigError("the expression is too long: split it over several steps")
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    if any(isinstance(each, int | float | complex) and abs(each) >= 2**1023 for each in constants):
        raise ConfigError("a number in the expression is too large; for infinity, write inf")


def _depth(tree: ast.expr) -> int:
    depth = 0
    level: list[ast.AST] = [tree]
    while level:
        children = (child for node in level for child in ast.iter_child_nodes(node))
        depth, level = depth + 1, [child for child in children if child._fields]
    return depth


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    return Expression(text)
