"""Works out from a syntax tree which strings an expression may be."""

import ast
import re

from docgen.source import tree_of

# Stands for a part that only a run can tell.
GAP = "…"

Scope = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def possible_strings(node: ast.expr, scopes: list[Scope]) -> list[str]:
    """Returns the strings that an expression may be. `scopes` are those around it, innermost first."""
    match node:
        case ast.Constant(value=str() | int() as value):
            return [str(value)]
        case ast.IfExp():
            return possible_strings(node.body, scopes) + possible_strings(node.orelse, scopes)
        case ast.JoinedStr():
            return [_joined(node.values, scopes)]
        case ast.BinOp(op=ast.Add()):
            return [_joined([node.left, node.right], scopes)]
        case ast.FormattedValue():
            return possible_strings(node.value, scopes)
        case ast.Name():
            return _of_variable(node.id, node.lineno, scopes)
    return [GAP]


def _joined(parts: list[ast.expr], scopes: list[Scope]) -> str:
    choices = [possible_strings(part, scopes) for part in parts]
    return re.sub(f"{GAP}( ?{GAP})+", GAP, "".join(each[0] if len(each) == 1 else GAP for each in choices))


def _of_variable(name: str, before_line: float, scopes: list[Scope]) -> list[str]:
    """Returns the strings that a variable was last given above a line, or that an imported constant is."""
    for scope in scopes:
        nodes = scope.body if isinstance(scope, ast.Module | ast.ClassDef) else ast.walk(scope)
        earlier = [
            each
            for each in nodes
            if isinstance(each, ast.Assign)
            and ast.unparse(each.targets[0]) == name
            and (each.end_lineno or 0) < before_line
        ]
        if earlier:
            return possible_strings(max(earlier, key=lambda each: each.lineno).value, scopes)
    for each in scopes[-1].body:
        if name.isupper() and isinstance(each, ast.ImportFrom) and name in [one.name for one in each.names]:
            return _of_variable(name, float("inf"), [tree_of(str(each.module))])
    return [GAP]
