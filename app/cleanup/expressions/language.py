"""What an expression means. The libraries are imported on first use, since most services have no expression."""

import functools
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import msgspec

MAX_LENGTH = 4096
_LONGEST_TEXT = 253  # of an error or a group, which is held for each object
_MOST_MAPS = 8  # each map literal can double the size of a type, and so the time that checking takes
_TYPES = {"where": ("BOOL",), "ageFrom": ("TIMESTAMP",), "groupBy": ("STRING", "INT", "BOOL")}
_CEL_ERROR = re.compile(r"<input>:(\d+):(\d+): (.*?)(?: \(in container ''\))?$", re.MULTILINE)
_STATUS_CODE = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")


class Program(msgspec.Struct, frozen=True):
    """The expressions of one rule."""

    where: str | None = None
    jmespath: str | None = None
    age_from: str | None = None
    group_by: str | None = None


class Answer(msgspec.Struct, frozen=True, array_like=True):
    matches: bool = False
    since: datetime | None = None
    group: str | None = None
    error: str = ""


def check_cel(field: str, text: str) -> None:
    """Raises `ValueError`. Types that could take long to check are left to the evaluation, which has a limit."""
    _compile_cel(field, text, typed=text.count("{") <= _MOST_MAPS)


def parse_jmespath(text: str) -> Any:
    """Raises `ValueError`."""
    import jmespath
    from jmespath.functions import Functions

    try:
        parsed = jmespath.compile(text)
        called = [node["value"] for node in _nodes(parsed.parsed) if node["type"] == "function_expression"]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError as error:
        column = getattr(error, "lex_position", getattr(error, "lexer_position", 0)) + 1
        raise ValueError(f"column {column}: {str(error).splitlines()[0].rstrip(':')[:200]}") from None
    for name in called:
        if name not in Functions.FUNCTION_TABLE:
            raise ValueError(f"JMESPath has no function {name!a:.60}")
    return parsed


def jmespath_fields(text: str) -> set[str]:
    return {node["value"] for node in _nodes(parse_jmespath(text).parsed) if node["type"] == "field"}


def _nodes(tree: Any) -> Iterator[Any]:
    if isinstance(tree, dict):
        yield tree
        for child in tree["children"]:
            yield from _nodes(child)


def evaluate(program: Program, subject: Any) -> Answer:
    """Only a match has a time and a group. Nothing limits the time or memory that this takes."""
    try:
        if program.jmespath is not None and not _search(program.jmespath, subject):
            return Answer()
        value_of = _cel_over(subject)
        if program.jmespath is None and not value_of("where", program.where or ""):
            return Answer()
        since = value_of("ageFrom", program.age_from) if program.age_from else None
        group = str(value_of("groupBy", program.group_by)) if program.group_by else None
        if group and len(group) > _LONGEST_TEXT:
            raise ValueError(f"groupBy gave more than {_LONGEST_TEXT} characters")
        return Answer(True, since, group)
    except (ValueError, RecursionError) as error:
        return Answer(error=str(error)[:_LONGEST_TEXT].encode(errors="replace").decode())


def _search(text: str, subject: Any) -> bool:
    """As in kube-janitor, anything but false, null, zero and what is empty is a match."""
    import jmespath

    try:
        return bool(jmespath.search(text, subject))
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ValueError(f"jmespath failed: {error}") from None


def _cel_over(subject: Any) -> Callable[[str, str], Any]:
    activation = _environment().Activation({"object": _for_cel(subject)})

    def value_of(field: str, text: str) -> Any:
        try:
            result = _compile_cel(field, text, typed=True).eval(activation)
            # An error comes as a value too, and Python would take its text for true.
            if (found := result.type().name()) == "ERROR":
                raise ValueError(result.value())
            if found not in _TYPES[field]:
                raise ValueError(_wrong_type(field, found))
            return result.value()
        except (RuntimeError, ValueError, OverflowError) as error:
            raise ValueError(f"{field} failed: {_STATUS_CODE.sub('', str(error))}") from None

    return value_of


def _for_cel(value: Any) -> Any:
    """To Kubernetes a null field is an absent one. And the library would end a string at its first NUL."""
    if type(value) is str:
        return value.replace("\0", "\ufffd")
    if type(value) is dict:
        return {
            key.replace("\0", "\ufffd"): _for_cel(each) for key, each in value.items() if each is not None
        }
    return [_for_cel(each) for each in value] if type(value) is list else value


@functools.cache
def _environment() -> Any:
    from cel_expr_python import cel  # type: ignore[import-untyped]
    from cel_expr_python.ext import ext_optional, ext_strings  # type: ignore[import-untyped]

    extensions = [ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(variables={"object": cel.Type.DYN}, extensions=extensions)


@functools.lru_cache(256)
def _compile_cel(field: str, text: str, *, typed: bool) -> Any:
    try:
        compiled = _environment().compile(text, disable_check=not typed)
    except RuntimeError as error:
        if not (found := _CEL_ERROR.search(str(error))):
            raise ValueError(_STATUS_CODE.sub("", str(error))[:200]) from None
        line, column, why = found.groups()
        hint = "; time enters through ageFrom and olderThan" if why.endswith("reference to 'now'") else ""
        place = f"line {line}, column {column}" if "\n" in text.strip() else f"column {column}"
        raise ValueError(f"{place}: {why[:200]}{hint}") from None
    if typed and (result := compiled.return_type().name()) not in ("DYN", *_TYPES[field]):
        raise ValueError(_wrong_type(field, result))
    return compiled


def _wrong_type(field: str, found: str) -> str:
    return f"its value is of type {found[:60].lower()}, and must be {' or '.join(_TYPES[field]).lower()}"
