"""Kubernetes label selectors: the string grammar, and the structured form in objects."""

import functools
import re
from collections.abc import Mapping
from typing import Annotated

import msgspec
from pydantic import AfterValidator, Field

from app.common.models import DNS_SUBDOMAIN

LABEL_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){DNS_SUBDOMAIN}/)?{LABEL_NAME}")
_VALUE = re.compile(f"(?:{LABEL_NAME})?")
_BLANK = " \t\r\n"  # all that Kubernetes passes over
_WORD = r"[^\s!=<>(),]"
_TERM = re.compile(
    rf"""\s*(?:
        !\s*(?P<absent>{_WORD}+)
      | (?P<key>{_WORD}+)
        (?: \s+(?P<membership>in|notin)\s*\((?P<values>[^()]*)\)
          | \s*(?P<comparison>==|!=|=|<|>)\s*+(?P<value>{_WORD}*) )?
    )\s*(?P<end>,|\Z)""",
    re.VERBOSE | re.ASCII,
)
_OPERATORS = {"in": "In", "=": "In", "==": "In", "notin": "NotIn", "!=": "NotIn", ">": "Gt", "<": "Lt"}
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


class Requirement(msgspec.Struct, frozen=True, gc=False):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if self.values and all(map(_INTEGER.fullmatch, (value or "", *self.values))):
                difference = int(value or "") - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


class Selector(msgspec.Struct, frozen=True, gc=False):
    """All requirements must hold, so an empty selector matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


class LabelSelector(msgspec.Struct, rename="camel"):
    """A selector as objects hold it."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def compile(self) -> Selector:
        equalities = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        return Selector((*equalities, *self.match_expressions))


@functools.lru_cache(maxsize=256)
def parse_selector(text: str | None) -> Selector:
    if text is None or not text.strip(_BLANK):
        return Selector()
    requirements, position = [], 0
    while term := _TERM.match(text, position):
        requirements.append(_requirement(term))
        if not term["end"]:
            return Selector(tuple(requirements))
        position = term.end()
    raise ValueError(
        f"the selector {text!a:.100} cannot be read from character {position + 1}; "
        "write terms such as app=web, tier!=db, env in (dev,qa), key or !key, with commas between"
    )


def check_label_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{key!a:.100} is not a valid label key")
    return key


def _requirement(term: re.Match[str]) -> Requirement:
    key = check_label_key(term["absent"] or term["key"])
    symbol = term["membership"] or term["comparison"]
    if not symbol:
        return Requirement(key, "DoesNotExist" if term["absent"] else "Exists")
    values = tuple(value.strip(_BLANK) for value in (term["values"] or term["value"] or "").split(","))
    for value in values:
        if not _VALUE.fullmatch(value):
            raise ValueError(f"{value!a:.100} is not a valid label value")
    if symbol in "<>" and not _INTEGER.fullmatch(values[0]):
        raise ValueError(f"{key}{symbol} needs a whole number, not {values[0]!r}")
    return Requirement(key, _OPERATORS[symbol], values)


def _check_selector(text: str) -> str:
    parse_selector(text)
    return text


SelectorText = Annotated[str, Field(max_length=4096), AfterValidator(_check_selector)]
LabelKey = Annotated[str, Field(max_length=317), AfterValidator(check_label_key)]
