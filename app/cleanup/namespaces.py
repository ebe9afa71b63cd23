"""A rule's namespace patterns: names, globs, and exclusions that begin with `!`."""

import re
import string
from collections.abc import Iterable
from fnmatch import fnmatchcase

_ENDS = string.ascii_lowercase + string.digits  # what a namespace's name may begin and end with
_ONE_CHARACTER = re.compile(r"\[!?+\]?+[^\]]*\]|.")
_SYSTEM = "kube-"


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def inclusions(patterns: Iterable[str]) -> list[str]:
    return [pattern for pattern in patterns if not pattern.startswith("!")]


def covers(patterns: list[str], namespace: str, own_namespace: str) -> bool:
    """An exclusion wins wherever it stands. System namespaces and our own must be included by name."""
    if any(fnmatchcase(namespace, pattern[1:]) for pattern in patterns if pattern.startswith("!")):
        return False
    if namespace.startswith(_SYSTEM) or namespace == own_namespace:
        return namespace in patterns
    return any(fnmatchcase(namespace, pattern) for pattern in inclusions(patterns))


def check(patterns: list[str]) -> None:
    """A mistyped exclusion would exclude nothing, and a mistyped inclusion would hide that nothing is cleaned."""
    for pattern in patterns:
        if why := _why_impossible(pattern):
            raise ValueError(f"no namespace can match {pattern!r}: {why}")
    if not inclusions(patterns):
        raise ValueError("these patterns only exclude; add what to include, such as '*'")


def _stands_for_any(part: str, characters: str) -> bool:
    return any(fnmatchcase(each, part) for each in characters) if is_glob(part) else part in characters


def _why_impossible(pattern: str) -> str | None:
    parts = _ONE_CHARACTER.findall(pattern.removeprefix("!"))
    if not 0 < len(parts) <= 63:
        return "a name has 1 to 63 characters"
    for part in parts:
        if not _stands_for_any(part, f"{_ENDS}-"):
            return f"{part!r} stands for no character of a name"
    if not all(_stands_for_any(end, _ENDS) for end in (parts[0], parts[-1])):
        return "a name begins and ends with a letter or a digit"
    if pattern.startswith(_SYSTEM) and is_glob(pattern):
        return f"a glob never matches {_SYSTEM}*, so name each of those namespaces in full"
    return None
