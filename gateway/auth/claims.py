"""Tests a JWT's claims against the operator's rules, each of which is written `CLAIM=VALUE`."""

import json
from typing import Any

# OAuth puts several values into these, with spaces between them. In any other claim a space is just a space.
_SCOPE_CLAIMS = ("scope", "scp")


def holds(claims: dict[str, Any], rule: str) -> bool:
    """Tells whether the claim is the value, or is a list that has it."""
    name, _, wanted = rule.partition("=")
    value = _claim(claims, name)
    if name in _SCOPE_CLAIMS and isinstance(value, str):
        value = value.split()
    values = value if isinstance(value, list) else [value]
    return wanted in [json.dumps(each) if isinstance(each, int) else each for each in values]


def unmet_claim(claims: dict[str, Any], rules: list[str]) -> str | None:
    """Names a claim that has none of the values which the rules allow for it, if there is one."""
    met = {rule.partition("=")[0] for rule in rules if holds(claims, rule)}
    return min({rule.partition("=")[0] for rule in rules} - met, default=None)


def _claim(claims: Any, path: str) -> Any:
    """Follows a dotted path. A claim's own name may have dots too, as `https://example.com/roles` has."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    inner = (_claim(claims[name], path[len(name) + 1 :]) for name in claims if path.startswith(f"{name}."))
    return next((value for value in inner if value is not None), None)
