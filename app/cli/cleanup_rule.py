"""Builds a cleanup's rule from a file or from flags. The service judges the result."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer
import yaml

from app.cli.errors import CommandError, Json
from app.cli.kubectl_flags import duration
from app.common.yaml_loader import UntaggedLoader

_IS_BLANK = "is empty, which could widen the rule; give it a value or remove it"


class _RuleLoader(UntaggedLoader):
    """Refuses a repeated key, which YAML would settle silently in favour of the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return node


def rule_from_file(path: Path) -> Json:
    try:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        rule = _as_json(yaml.load(content, _RuleLoader))
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise CommandError(f"Cannot read {path} as a rule: {error}") from error
    if not isinstance(rule, dict) or "type" not in rule:
        raise CommandError(f"{path} must hold one rule, such as {{type: finishedPods, namespaces: [ci]}}")
    if blank := _blank_field(rule):
        raise CommandError(f"{path}: {blank} {_IS_BLANK}")
    return rule


def rule_from_flags(
    type: str,
    namespaces: Sequence[str],
    selector: str | None,
    older_than: str | None,
    settings: Sequence[str],
) -> Json:
    fields = {
        "type": type,
        "namespaces": [name.strip() for value in namespaces for name in value.split(",")] or None,
        "selector": selector,
        "olderThan": duration(older_than),
    }
    rule = {name: value for name, value in fields.items() if value is not None}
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
        value = _as_json(yaml.load(text, _RuleLoader))
    except (yaml.YAMLError, ValueError, TypeError):
        return text
    return text if value is None else value


def _as_json(value: Any) -> Any:
    # YAML has dates and NaN; JSON has neither.
    return json.loads(json.dumps(value, default=str, allow_nan=False))
