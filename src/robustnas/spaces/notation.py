"""Reads `Name(key=value, ...)` texts. They are parsed, never evaluated."""

import ast
import re
import warnings
from typing import Any

from robustnas.core import limits
from robustnas.core.errors import UsageError, excerpt

_TYPOGRAPHY = str.maketrans({"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u00a0": " "})
_TOKENS = re.compile(r"""(?:\s+|[\[\](),=]|\w++|'[\w ]*+'|"[\w ]*+")*+""", re.ASCII)


def starts_call(text: str, name: str) -> bool:
    """Whether `text` opens with `name(`, perhaps after `SYMBOL =` as in a genotypes.py file."""
    return re.match(rf"\s*(\w+\s*=\s*)?{name}\s*\(", text, re.IGNORECASE) is not None


def parse_call(text: str, name: str, fields: tuple[str, ...]) -> dict[str, Any]:
    """The arguments of a call, by field. Values are integers, texts, ranges and lists of those."""

    def refuse(cause: str) -> UsageError:
        return UsageError(f"Cannot read the {name} {excerpt(text)}: {cause}.")

    source = text.translate(_TYPOGRAPHY).strip()
    depth = 0
    for character in source:
        depth += (character in "([") - (character in ")]")
        if depth > limits.ARCH_NESTING:
            raise refuse(f"its brackets nest deeper than the limit of {limits.ARCH_NESTING}")
    if not starts_call(source, name) or not _TOKENS.fullmatch(source):
        raise refuse(f"write it as {name}({', '.join(f'{field}=[...]' for field in fields)})")
    try:
        with warnings.catch_warnings(action="ignore"):
            call = ast.parse("call" + source[source.index("(") :], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise refuse("check its brackets, quotes and commas") from None

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | str() as constant) if not isinstance(constant, bool):
                return constant
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [value(item) for item in items]
            case ast.Call(
                func=ast.Name(id="range"), args=[ast.Constant(value=int(a)), ast.Constant(value=int(b))]
            ):
                return list(range(a, min(b, a + limits.NODES + 3)))
        raise refuse(f"{excerpt(ast.unparse(node), 30)} is not a number, a quoted name or a list")

    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or len(call.args) > len(fields):
        raise refuse(f"it must be one call with the fields {', '.join(fields)}")
    arguments = {field: value(node) for field, node in zip(fields, call.args, strict=False)}
    for keyword in call.keywords:
        if keyword.arg not in fields or keyword.arg in arguments:
            raise refuse(f"{keyword.arg!r} is repeated, or is not one of {', '.join(fields)}")
        arguments[keyword.arg] = value(keyword.value)
    return arguments
