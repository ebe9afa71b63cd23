"""The base of every shape that callers send or receive, and the checked strings in them."""

import itertools
import re
from collections.abc import Container, Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError, core_schema

from app.common.text import nearest

_MOST_LISTED = 10
DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
DNS_SUBDOMAIN = rf"{DNS_LABEL}(?:\.{DNS_LABEL})*"


def _always_written(schema: dict[str, Any]) -> None:
    """Every field is in every answer, so a generated client need not treat any as missing."""
    schema["required"] = list(schema["properties"])
    for field in schema["properties"].values():
        field.pop("default", None)


class Output(BaseModel):
    """What the service writes. Unknown fields are passed over, so replicas of two releases can meet."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        json_schema_extra=_always_written,
        use_attribute_docstrings=True,
    )


class Input(BaseModel):
    """What people write. Unknown fields are refused, so a misspelt safety option cannot be ignored."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        unknown = itertools.islice((key for key in data if key not in known), 20)
        errors = [
            InitErrorDetails(
                type=PydanticCustomError(
                    "extra_forbidden",
                    "unknown key{hint}",
                    # A suggestion is costly, and a body can hold a hundred objects.
                    {"hint": f"; {suggest(key, known)}" if position < 5 else ""},
                ),
                loc=(ascii(key[:100])[1:-1] if isinstance(key, str) else str(key),),
                input=None,
            )
            for position, key in enumerate(unknown)
        ]
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return data


def suggest(wrong: object, known: Iterable[str]) -> str:
    names = sorted(known)
    if near := nearest(str(wrong), names):
        return f"the nearest valid one is {near!r}"
    if len(names) > _MOST_LISTED:
        return "no valid one is like it"
    return f"the valid ones are {', '.join(names)}" if names else "none is expected here"


def explain(detail: Mapping[str, Any], union_tags: Container[object] = ()) -> tuple[str, str]:
    """Turn one of pydantic's errors into the place and the cause, in a person's words."""
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{step}"
        for step in detail["loc"]
        if step not in union_tags
    )
    message = {
        "missing": "this is required",
        "model_type": "expected keys and values here",
        "model_attributes_type": "expected keys and values here",
        "list_type": "expected a list here, such as [one, two]",
    }.get(detail["type"], detail["msg"].removeprefix("Value error, "))
    return "".join(steps).lstrip(".") or "the top level", message


def matching(pattern: str, max_length: int, expected: str) -> GetPydanticSchema:
    """Check a string, and say in words what was expected: a regular expression explains nothing."""
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if len(text) > max_length or not compiled.fullmatch(text):
            raise ValueError(f"{text!a:.80} is not {expected}, of at most {max_length} characters")
        return text

    return GetPydanticSchema(
        lambda source, handler: core_schema.no_info_after_validator_function(check, handler(source)),
        lambda *_: {"type": "string", "pattern": f"^{pattern}$", "maxLength": max_length},
    )


Name = Annotated[str, matching(DNS_SUBDOMAIN, 253, "a name of lower-case letters, digits, '-' and '.'")]
ShortName = Annotated[str, matching(DNS_LABEL, 63, "a name of lower-case letters, digits and '-'")]
Line = Annotated[
    str,
    matching(r"[^\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]*", 512, "one line of text"),
    WithJsonSchema({"type": "string", "maxLength": 512}),
]
