"""Builds a cleanup's rule from a file or from flags. The service judges the result."""

import contextlib
import io
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from app.cli.errors import CommandError, Json
from app.common.yaml_loader import YamlError, read_yaml

_IS_BLANK = "is empty, which could widen the rule; give it a value or remove it"


def rule_from_file(path: Path) -> Json:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            rule = _as_json(read_yaml(file, path)[1])
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}") from error
    except YamlError as error:
        raise CommandError(f"Cannot read {path} as a rule: {error}") from error
    if not isinstance(rule, dict) or "type" not in rule:
        raise CommandError(
            f"{path} must hold one rule with its `type`, such as {{type: finishedPods, namespaces: [ci]}}"
        )
    if blank := _blank_field(rule):
        raise CommandError(f"{path}: {blank} {_IS_BLANK}")
    return rule


def rule_from_flags(fields: Json, settings: Sequence[str]) -> Json:
    rule = dict(fields)
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not name or not equals:
            raise typer.BadParameter(f"{setting!r} is not FIELD=VALUE", param_hint="--set")
        if name in rule:
            raise typer.BadParameter(f"{name} is given twice", param_hint="--set")
        rule[name] = _value(text)
    if blank := _blank_field(rule):
        raise typer.BadParameter(f"{blank} {_IS_BLANK}")
    return rule


def _blank_field(fields: Json) -> str | None:
    """An unset variable, as in `-l "$SELECTOR"`, must not come to mean everything."""
    for name, value in fields.items():
        if value is None or (isinstance(value, str) and not value.strip()):
            return name
        if isinstance(value, dict) and (inner := _blank_field(value)):
            return f"{name}.{inner}"
    return None


def _value(text: str) -> Any:
    """Numbers, booleans and lists as in YAML. What is not YAML, such as the selector `!keep`, is text."""
    try:
        value = read_yaml(io.BytesIO(text.encode(errors="surrogateescape")), "--set")[1]
    except YamlError:
        return text
    return text if value is None else _as_json(value)


def _as_json(value: Any) -> Any:
    """The service takes a number or a switch as text too, so only an unmistakable one is converted."""
    if isinstance(value, dict):
        return {str(key): _as_json(child) for key, child in value.items()}
    if isinstance(value, list):
        return [child if isinstance(child, str) else _as_json(child) for child in value]
    plain = isinstance(value, str) and re.fullmatch("true|false|0|[1-9][0-9]{0,17}", value)
    return json.loads(value) if plain else value
