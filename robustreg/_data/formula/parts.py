"""A formula's text, split at its bars before any of it is evaluated."""

import re
from typing import NamedTuple

from robustreg.exceptions import FormulaError

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\w+|\S""")
BAR_ADVICE = (
    "To allow for groups, add C(firm) for fixed effects, or fit with cov_type='cluster'. For a "
    "logical or, write I(a | b)."
)


class Parts(NamedTuple):
    """``model | effects | endogenous ~ instruments``. A part that is absent is empty."""

    model: str
    effects: str = ""
    endogenous: str = ""
    instruments: str = ""


def split(formula: str) -> Parts:
    pieces: list[list[str]] = [[]]  # between bars, and within those between tildes
    in_code: list[bool] = []  # for each open bracket, whether it is Python's or only groups terms
    start, previous = 0, "~"
    for match in _TOKEN.finditer(formula + "|"):
        token = match.group()
        if token in "([{":
            in_code.append(token != "(" or previous not in "~+-*/:(|")
        elif token in ")]}":
            del in_code[-1:]
        elif token in "|~" and not in_code:
            pieces[-1].append(formula[start : match.start()].strip())
            pieces += [[]] if token == "|" else []
            start = match.end()
        elif token == "|" and match.start() < len(formula) and not any(in_code):
            raise FormulaError(f"Random effects such as (1 | g) are not supported. {BAR_ADVICE}")
        previous = token
    if len(pieces) <= 2:
        return Parts(model=formula)
    model, *rest = pieces[:-1]
    endogenous, instruments = rest.pop() if len(rest[-1]) == 2 else ("", "")
    if [len(piece) for piece in rest] not in ([], [1]) or not all(map(all, pieces[1:])):
        raise FormulaError(f"The parts of {formula!r} between bars cannot be read. {BAR_ADVICE}")
    effects = rest[0][0] if rest else ""
    return Parts(
        model=" ~ ".join(model), effects=effects, endogenous=endogenous, instruments=instruments
    )
