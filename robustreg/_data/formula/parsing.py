"""From a formula's text to factors whose names are bound to columns or to the caller's variables."""

import ast
import re
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd
import patsy
from patsy.desc import Evaluator
from patsy.parse_formula import parse_formula

from robustreg._data.formula.expression import Expression
from robustreg._data.formula.factors import Factor
from robustreg._data.frames import Table
from robustreg._data.rows import suggest_column
from robustreg.exceptions import FormulaError

_PATSY_NAMES = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
_PYTHON_NAMES = vars(sys.modules["builtins"])


def parse(
    formula: str | patsy.ModelDesc, table: Table, namespace: Mapping[str, Any]
) -> tuple[Factor, list[patsy.Term]]:
    """The response, and the terms of the right-hand side. Adds to `table.extras`."""
    if not isinstance(formula, (str, patsy.ModelDesc)):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(formula).__name__}")
    # Python normalises identifiers, so a name may not be spelt as its column is.
    spellings = {unicodedata.normalize("NFKC", str(label)): label for label in table.labels}
    try:
        description = _describe(formula) if isinstance(formula, str) else formula
        responses = [factor for term in description.lhs_termlist for factor in term.factors]
        if len(responses) != 1:
            raise FormulaError("The formula needs one response to the left of ~, as in 'y ~ x'.")
        if not description.rhs_termlist:
            raise FormulaError("The formula has no terms to the right of ~.")
        codes = {each.name() for term in description.rhs_termlist for each in term.factors}
        factors = {code: _bind(code, table, spellings, namespace) for code in sorted(codes)}
        response = _bind(responses[0].name(), table, spellings, namespace)
        response.is_response = True
    except (patsy.PatsyError, SyntaxError, FormulaError) as error:
        message = str(error)
        if not isinstance(error, FormulaError):
            message = f"The formula could not be parsed: {message}\n"
        for label in table.labels:
            if not _is_name(label) and re.search(
                rf"(?<![\w'\"]){re.escape(str(label))}(?!\w)", str(formula)
            ):
                message = f"{message} Write the column {label!r} as Q({label!r})."
                break
        raise FormulaError(message) from None
    terms = description.rhs_termlist
    return response, [patsy.Term([factors[each.name()] for each in term.factors]) for term in terms]


def _is_name(label: Any) -> bool:
    return not isinstance(label, str) or (label.isidentifier() and not iskeyword(label))


def _describe(formula: str) -> patsy.ModelDesc:
    tree = parse_formula(formula)
    if len(tree.args) == 2 and tree.args[0].type != "PYTHON_EXPR":
        left = formula.partition("~")[0].strip()
        raise FormulaError(f"The response must be one expression; for arithmetic write I({left}).")
    pending = [tree]
    while pending:
        node = pending.pop()
        pending.extend(node.args)
        if node.type == "**" and node.args[0].type == "PYTHON_EXPR":
            power = node.origin.relevant_code()
            raise FormulaError(f"In a formula {power} is not a power; write I({power}).")
    # patsy recurses twice for each term of a sum.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 2 * formula.count("+"))
    try:
        return Evaluator().eval(tree, require_evalexpr=False)
    finally:
        sys.setrecursionlimit(limit)


def _bind(
    code: str, table: Table, spellings: Mapping[str, Any], namespace: Mapping[str, Any]
) -> Factor:
    names: dict[str, Any] = {}
    folder = _ConstantFolder(table, namespace, names)
    tree = folder.visit(ast.parse(code, mode="eval"))
    factor = Factor(Expression(code, names, ast.unparse(tree) if names else code), {})
    for name, is_called in _references(factor.expression.nodes, namespace):
        if name in names:
            continue
        label = name if name in table else spellings.get(name, name)
        if label in table and not is_called:
            factor.columns[name] = label
        elif name in namespace and namespace[name] is not _PATSY_NAMES.get(name, names):
            value = namespace[name]
            if _is_data(value, table, is_alone=code == name):
                table.extras[name], factor.columns[name] = value, name
            else:
                names[name] = value
        elif name not in _PATSY_NAMES and (name not in _PYTHON_NAMES or code == name):
            if is_called or (f"{name}." in code and name in ("np", "pd", "math")):
                raise FormulaError(f"{name!r} in {code} is not defined; import or define it first.")
            hint = suggest_column(name, table.labels)
            raise FormulaError(
                f"The formula names {name!r}, which is not a column of the data. {hint}"
            )
    return factor


class _ConstantFolder(ast.NodeTransformer):
    """Replaces a statistic of the caller's data, such as ``df.age.mean()``, by its value.

    The model then neither mistakes that frame for one of its columns nor holds on to it.
    """

    def __init__(self, table: Table, namespace: Mapping[str, Any], names: dict[str, Any]) -> None:
        self.table, self.namespace, self.names = table, namespace, names

    def visit(self, node: Any) -> Any:
        if not isinstance(node, ast.Call | ast.Subscript | ast.Attribute):
            return self.generic_visit(node)
        used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        if any(name in self.table or name in _PATSY_NAMES for name in used):
            return self.generic_visit(node)
        scope = {name: self.namespace[name] for name in used if name in self.namespace}
        if not any(
            isinstance(each, np.ndarray | pd.Series | pd.DataFrame) for each in scope.values()
        ):
            return node
        try:
            value = eval(compile(ast.Expression(node), "<formula>", "eval"), scope)
        except Exception:  # left for the evaluation of the whole factor to report
            return node
        if callable(value) or _is_data(value, self.table, is_alone=False):
            return self.generic_visit(node) if isinstance(node, ast.Call) else node
        name = f"_constant_{len(self.names)}"
        self.names[name] = value
        return ast.Name(name, ast.Load())


def _references(nodes: list[ast.AST], namespace: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Each name in the code, those quoted by Q() included, and whether it is called."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    called = [call.func for call in calls]
    for node in nodes:
        if isinstance(node, ast.Name):
            yield node.id, node in called
    for call in calls:
        if isinstance(call.func, ast.Name) and call.func.id == "Q" and call.args:
            quoted = call.args[0]
            if isinstance(quoted, ast.Constant):
                yield quoted.value, False  # type: ignore[misc]
            elif isinstance(quoted, ast.Name) and quoted.id in namespace:
                yield namespace[quoted.id], False


def _is_data(value: Any, table: Table, is_alone: bool) -> bool:
    """Whether one of the caller's variables has a value for each row, as a column does."""
    if not isinstance(value, (np.ndarray, pd.Series, pd.DataFrame, list)) or not np.ndim(value):
        return False
    if isinstance(value, list):
        return is_alone
    return is_alone or len(value) in (table.rows.n_given, len(table))
