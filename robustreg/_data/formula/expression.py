"""One Python expression of a formula, evaluated on the frame as given, and what it learnt there."""

import ast
import hashlib
import importlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import ModuleType
from typing import TypeGuard

import numpy as np
import pandas as pd
import patsy

from robustreg._data.arrays import missing_rows, same_rows
from robustreg._data.columns import kind_of, plain, require_numbers
from robustreg._data.formula import steps, transforms
from robustreg._data.formula.steps import Result
from robustreg._data.frames import Table
from robustreg._typing import Ints
from robustreg.exceptions import DataError, FormulaError

PATSY_NAMES = {name: vars(patsy.builtins)[name] for name in patsy.builtins.__all__}
PATSY_NAMES |= transforms.REPLACEMENTS
Declared = type(patsy.builtins.C([]))
PROBE_ROWS = 40

_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare)
# Their parts have variables of their own, or may never be run.
_SEALED = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.IfExp)


@dataclass(eq=False)
class Expression:
    """`code` is as the user wrote it. `source` is run, on `columns` and the caller's `names`.

    `statistics`, such as ``z.mean()``, and the states of the transforms in `learnt` are kept by
    their text. Code that depends on other rows in any other way has a `digest` of its columns.
    `n_given` counts the frame's rows, by which a value that holds them is known and not saved.
    """

    code: str
    source: str
    columns: dict[str, Hashable]
    names: Mapping[str, object] = field(default_factory=dict)
    statistics: Mapping[str, object] = field(default_factory=dict)
    learnt: dict[str, dict[str, object]] = field(default_factory=dict)
    digest: str | None = None
    n_given: int = 0

    def __getstate__(self) -> dict[str, object]:
        if not isinstance(self.names, dict):
            return vars(self)
        modules = {k: _Import(v.__name__) for k, v in self.names.items() if type(v) is ModuleType}
        return {**vars(self), "names": self.names | modules}

    @property
    def is_column(self) -> bool:
        return self.source in self.columns

    @cached_property
    def calls(self) -> list[str]:
        """The calls of stateful transforms, such as center(), the innermost first."""
        nodes = [] if self.is_column else reversed(list(ast.walk(ast.parse(self.source))))
        calls = [node for node in nodes if transforms.class_of(self.callee(node))]
        return list(dict.fromkeys(map(ast.unparse, calls)))

    def callee(self, node: ast.AST) -> object:
        """The function that the node calls, where a name or a module's attribute gives it."""
        match node:
            case ast.Call(func=ast.Name(id=name)):
                return self.names[name] if name in self.names else PATSY_NAMES.get(name)
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=member)):
                module = self.names.get(name)
                return getattr(module, member, None) if isinstance(module, ModuleType) else None
        return None

    def evaluate(self, table: Table, is_learning: bool = False) -> Result:
        """A Series, a matrix or C(Series), with every row of `table`."""
        if is_learning:
            run = _Run(self, table, statistics={})
            result = run.result()
            self.statistics = run.statistics or {}
            self.digest = self._digest(table) if self._looks_around(run, result) else None
            return result
        if self.digest is not None:
            if self.digest != self._digest(table):
                raise _depends_on_other_rows(self.code)
            return _Run(self, table, statistics={}).result()
        run = _Run(self, table, statistics=None)
        if self._looks_around(run, result := run.result()):
            raise _depends_on_other_rows(self.code)
        return result

    def pupil(self, call: str) -> transforms.Transform:
        return transforms.class_of(self.callee(_parsed(call)))()

    def teach(
        self, call: str, pupil: transforms.Transform, table: Table, at: Ints, is_learning: bool
    ) -> int:
        """Show a transform its arguments in the rows `at`, and count those that are complete."""
        run = _Run(self, table, statistics={} if is_learning else None)
        return run.guarded(lambda: run.teach(call, pupil, at))

    def trimmed(self) -> "Expression":
        """Without what only the fit needed, such as the contrast and levels of C()."""
        if self.is_column:
            return self
        root = ast.parse(self.source, mode="eval").body
        if isinstance(root, ast.Call) and root.args and self.callee(root) is patsy.builtins.C:
            root.args, root.keywords = root.args[:1], []
        used = {ast.unparse(node) for node in ast.walk(root)}
        names = {k: v for k, v in self.names.items() if k in used or f"Q({k!r})" in used}
        statistics = {k: v for k, v in self.statistics.items() if k in used and not self.digest}
        return replace(self, source=ast.unparse(root), names=names, statistics=statistics)

    def _looks_around(self, run: "_Run", result: Result) -> bool:
        """Whether some rows get other values alone, or in a sample, than in the whole table."""
        table, n_rows = run.table, len(run.table)
        if not run.is_opaque or n_rows < 2:
            return False
        values = _undeclared(result)
        first = pd.DataFrame(values).iloc[:, 0]
        order = first.fillna(0) if first.dtype == float else pd.factorize(first)[0]
        filled = missing_rows(run.read.values(), n_rows) & ~missing_rows([values], n_rows)
        gaps = np.flatnonzero(filled)
        spread = [at[:: len(at) // PROBE_ROWS + 1] for at in (np.arange(1, n_rows), gaps)]
        alone = {order.argmin(), order.argmax(), n_rows - 1, *gaps[-1:]}
        for at in [np.union1d(*spread), *(np.array([row]) for row in alone)]:
            probe = _Run(self, table.take(at), statistics=None)
            probe.read = steps.take(run.read, at)
            try:
                again = _undeclared(probe.result())
            except (DataError, FormulaError):
                return True
            if not same_rows(again, steps.rows_of(values, at), len(at), tolerant=True).all():
                return True
        return False

    def _digest(self, table: Table) -> str:
        columns = (pd.DataFrame(table[label]) for label in self.columns.values())
        hashes = (pd.util.hash_pandas_object(each).to_numpy().tobytes() for each in columns)
        return hashlib.sha256(b"".join(hashes)).hexdigest()


class _Run(ast.NodeTransformer):
    """Evaluates code from the inside out, and puts a name in the place of each finished part.

    A part that gives a value for each row is a step. One that reduces rows to something smaller is
    a statistic, which is learnt into `statistics` or, if that is None, must be known already.
    """

    def __init__(self, of: Expression, table: Table, statistics: dict[str, object] | None) -> None:
        self.of, self.table, self.statistics = of, table, statistics
        self.read: steps.Inputs = {}
        self.rows: steps.Inputs = {}
        self.fixed: dict[str, object] = {}
        self.is_opaque = False  # whether any step might look at other rows

    def result(self) -> Result:
        value = self.guarded(lambda: self._whole(self.visit(_parsed(self.of.source))))
        data = self.table.require_rows(_undeclared(value), self.of.code)
        return (
            patsy.builtins.C(data, value.contrast, value.levels)
            if isinstance(value, Declared)
            else data
        )

    def teach(self, call: str, pupil: transforms.Transform, at: Ints) -> int:
        node = self._visit_parts(_parsed(call))
        inputs = self._inputs(node)
        at = at[transforms.usable(inputs, len(self.table))[at]]
        if len(at):
            self._step(node, partial(transforms.memorize, pupil, self.of.code))(
                steps.take(inputs, at)
            )
        return len(at)

    def guarded(self, action: Callable[[], Result]) -> Result:
        try:
            with np.errstate(all="ignore"):
                return action()
        except (DataError, FormulaError):
            raise
        except Exception as error:
            for name, column in (
                self.read.items() if isinstance(error, TypeError | ValueError) else ()
            ):
                if column.ndim == 1 and kind_of(column) in ("text", "date", "category"):
                    require_numbers(column, f"{name!r} in {self.of.code}", f"({error})")
            cause = f"{type(error).__name__}: {error}"
            raise FormulaError(f"{self.of.code} could not be evaluated: {cause}") from error

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Name) or is_quoted(node):
            name = _unquoted(node).id
            return (
                self._name(self.rows, self._column(name))
                if name in self.of.columns
                else _unquoted(node)
            )
        if not isinstance(node, (ast.Call, ast.Attribute, ast.Subscript, *_OPERATORS, *_SEALED)):
            return self.generic_visit(node)
        text, function, before = (
            ast.unparse(node),
            self.of.callee(node),
            dict(self.statistics or {}),
        )
        if self.statistics is None and text in self.of.statistics:
            return self._name(self.fixed, self.of.statistics[text])
        node = self._visit_parts(node)
        inputs, index = self._inputs(node), self.table.index
        is_fixed = not inputs and not any(name.id in self.fixed for name in names_in(node))
        if (
            is_fixed
            or isinstance(node, ast.Lambda)
            or function in (patsy.builtins.C, patsy.builtins.I)
        ):
            return node.args[0] if function is patsy.builtins.I else node  # type: ignore[attr-defined]
        if kind := transforms.class_of(function):
            step = self._step(node, transforms.restored(kind, self.of.learnt[text]))
            return self._name(self.rows, transforms.apply(step, inputs, index))
        self.is_opaque |= not (isinstance(node, _OPERATORS) or isinstance(function, np.ufunc))
        if isinstance(node, ast.BinOp | ast.UnaryOp) and not isinstance(
            node.op, ast.BitAnd | ast.BitOr | ast.Invert
        ):
            inputs = {
                k: v * 1 if str(getattr(v, "dtype", "")).startswith("bool") else v
                for k, v in inputs.items()
            }
        value = steps.run(self._step(node), inputs, index)
        if steps.has_rows(value, index):
            return self._name(self.rows, plain(value))
        if not pd.api.types.is_scalar(value) and len(index) in getattr(
            value, "shape", [len(index)]
        ):
            self.is_opaque = True
            return node  # such as a groupby, which the next call turns into rows
        if self.statistics is None:
            raise _depends_on_other_rows(self.of.code)
        self.statistics = before | {text: value}
        return self._name(self.fixed, value)

    def _visit_parts(self, node: ast.expr) -> ast.expr:
        if isinstance(node, _SEALED):
            node = _Unquote().visit(node)
            used = {name.id for name in names_in(node)} & set(self.of.columns)
            self.rows |= {name: self._column(name) for name in used}
        elif isinstance(node, ast.Call):
            if isinstance(node.func, ast.Attribute):
                node.func.value = self.visit(node.func.value)  # type: ignore[assignment]
            elif not isinstance(node.func, ast.Name):
                node.func = self.visit(node.func)  # type: ignore[assignment]
            for part in (*node.keywords, arguments := ast.List(node.args)):
                self.generic_visit(part)
            node.args = arguments.elts
        else:
            self.generic_visit(node)
        return node

    def _column(self, name: str) -> Result:
        if name not in self.read:
            self.read[name] = plain(self.table[self.of.columns[name]])
        return self.read[name]

    def _name(self, store: dict[str, Result], value: Result) -> ast.Name:
        name = f"<{len(self.rows) + len(self.fixed)}>"
        store[name] = value
        return ast.Name(name, ast.Load())

    def _inputs(self, node: ast.AST) -> steps.Inputs:
        return {name.id: self.rows[name.id] for name in names_in(node) if name.id in self.rows}

    def _whole(self, node: ast.AST) -> Result:
        if isinstance(node, ast.Name) and node.id in self.rows:
            return self.rows[node.id]
        self.is_opaque |= not self._inputs(node)
        return self._step(node)(self._inputs(node))

    def _step(self, node: Result, function: object = None) -> steps.Step:
        """The node as a function of its rows. `function` takes the place of what it calls."""
        if function is not None:
            node.func = self._name(self.fixed, function)
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
        used = {name.id for name in names_in(node)}
        given = {
            k: source[k] for source in (self.of.names, self.fixed) for k in used if k in source
        }
        self.is_opaque |= function is None and any(map(pd.api.types.is_list_like, given.values()))

        def step(inputs: steps.Inputs) -> Result:
            # Code may write to what it is given.
            own = {k: v.copy() for k, v in inputs.items()} if self.is_opaque else inputs
            value = eval(code, PATSY_NAMES | given | own)
            is_column = isinstance(value, list) and len(value) in map(len, own.values())
            return np.asarray(pd.Series(value)) if is_column else value

        return step


class _Unquote(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        return _unquoted(node) if is_quoted(node) else self.generic_visit(node)


@dataclass
class _Import:
    """Unpickled as the module itself."""

    name: str

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return importlib.import_module, (self.name,)


def names_in(node: ast.AST) -> list[ast.Name]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Name)]


def is_quoted(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Q" and bool(node.args)


def _unquoted(node: Result) -> ast.Name:
    """The compiler takes any text as a name."""
    return node if isinstance(node, ast.Name) else ast.Name(str(node.args[0].value), ast.Load())


def _parsed(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def _undeclared(value: Result) -> Result:
    return value.data if isinstance(value, Declared) else value


def _depends_on_other_rows(code: str) -> FormulaError:
    return FormulaError(
        f"{code} depends on other rows, so it cannot be worked out for new data or a partition at "
        "a time. Compute it as a column of the data first, and name that column in the formula. "
        "center(), standardize() and the splines remember what they learnt."
    )
