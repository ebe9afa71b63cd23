"""Writes the chart's files that follow from the code: `python -m app.config.chart FOLDER [--check]`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel

from app.cache.kinds import OWN_NAMESPACE
from app.cleanup.policies.admission import admission_binding, admission_policy
from app.cleanup.policies.crd import POLICY_CRDS
from app.cleanup.policies.models import SPECS
from app.cleanup.rule import KubeRule, Rule
from app.cleanup.rules import RULES
from app.config.kinds import BUILT_IN
from app.maintenance.crd import crd
from app.maintenance.policy import binding, policy
from app.records.install import crds_text


class _FromField(str):
    """Stands for a field's value. If the rule returns it as a kind, then that field names kinds."""

    default: object = None


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    return [
        a for a in (annotation, *get_args(annotation)) if isinstance(a, type) and issubclass(a, BaseModel)
    ]


def _shapes(model: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """Each field's schema for Helm, which insists only that text is text. The service checks the rest."""
    shapes = {}
    properties = model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        alias = field.alias or name
        if (nested := _models_in(field.annotation)) and get_origin(field.annotation) is not list:
            shapes[alias] = {
                "type": "object",
                "additionalProperties": False,
                "required": [each.alias for each in nested[0].model_fields.values() if each.is_required()],
                "properties": _shapes(nested[0]),
            }
        else:
            shapes[alias] = _text_shape(properties[alias])
    return shapes


def _text_shape(schema: dict[str, Any]) -> dict[str, Any]:
    choices = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    match choices:
        case [{"type": "array", "items": items}] if _text_shape(items):
            return {"type": "array", "items": _text_shape(items)}
        case [{"type": "string"} as text] if "enum" not in text and "const" not in text:
            return {"type": "string"}
    return {}


def _stand_in(model: type[BaseModel], prefix: str = "") -> Any:
    """An instance whose text fields hold their own paths, such as `parent.kind`."""
    values: dict[str, Any] = {}
    for (name, field), shape in zip(model.model_fields.items(), _shapes(model).values(), strict=True):
        path = _FromField(f"{prefix}{field.alias}")
        path.default = None if field.is_required() else field.default
        if shape.get("type") == "object":
            values[name] = _stand_in(_models_in(field.annotation)[0], f"{path}.")
        elif shape or field.is_required():
            values[name] = [path] if shape.get("type") == "array" else path
    return model.model_construct(**values)


def _needs(rule: Rule) -> list[tuple[str, str]]:
    """Pairs of a verb and a kind. The chart grants the service its own records in any case."""
    return [
        (verb, kind if isinstance(kind, str) else kind.resource.name)
        for verb, kinds in rule.service_rights().items()
        for kind in kinds
        if isinstance(kind, str) or kind.namespace != OWN_NAMESPACE
    ]


def _switches(model: type[Rule]) -> Iterator[tuple[str, dict[Any, list[tuple[str, str]]]]]:
    """The fields whose value changes what the rule needs, with what it needs for each value."""
    rule = _stand_in(model)
    for name, field in model.model_fields.items():
        literals = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        values = (True, False) if field.annotation is bool else literals
        needs = {value: _needs(rule.model_copy(update={name: value})) for value in values}
        if len({frozenset(each) for each in needs.values()}) > 1:
            yield name, needs


def _grants(model: type[Rule]) -> Iterator[dict[str, object]]:
    always = _needs(_stand_in(model))
    for name, by_value in _switches(model):
        field = model.model_fields[name]
        common = set.intersection(*map(set, by_value.values()))
        always = [need for need in always if need in common]
        for value, needs in by_value.items():
            when = {
                "field": field.alias,
                "is": value,
                "default": None if field.is_required() else field.default,
            }
            yield from (_grant(*need) | {"when": dict(when)} for need in needs if need not in common)
    yield from (_grant(*need) for need in always)
    if issubclass(model, KubeRule):
        yield {"verb": "mark", "warnBefore": model.model_fields["warn_before"].default}


def _grant(verb: str, kind: str) -> dict[str, object]:
    if isinstance(kind, _FromField):
        return {"verb": verb, "field": str(kind)} | ({"kinds": kind.default} if kind.default else {})
    return {"verb": verb, "kinds": kind}


def _as_yaml(table: object, source: str) -> str:
    text = yaml.safe_dump(json.loads(json.dumps(table)), default_flow_style=None, sort_keys=False, width=120)
    return f"# Generated by `make openapi` from {source}. Do not edit.\n{text}"


def _values_schema(schema: Any) -> str:
    """The rules' types and fields are replaced. The rest of the schema is written by hand."""
    fields: dict[str, object] = {}
    for model in RULES.values():
        shapes = _shapes(model)
        for field in (model.model_fields[name] for name, _ in _switches(model)):
            if field.annotation is bool:  # the templates read it, and must read it as the service does
                shapes[str(field.alias)] = {"type": "boolean"}
        fields |= {name: shape if fields.get(name, shape) == shape else {} for name, shape in shapes.items()}
    fields["type"] = {"enum": list(RULES)}
    values = schema["properties"]
    reaper = values["config"]["properties"]["reapers"]["items"]
    reaper["properties"]["rule"]["properties"] = dict(sorted(fields.items()))
    on_request = [name for name, model in RULES.items() if issubclass(model, KubeRule)]
    for section in ("cleanups", "policies"):
        values[section]["properties"]["rules"]["items"]["enum"] = on_request
    return json.dumps(schema, indent=2) + "\n"


def generated_files(chart: Path) -> dict[Path, str]:
    rights = {name: list(_grants(model)) for name, model in RULES.items()}
    schema = chart / "values.schema.json"
    crds = [
        crds_text(),
        _as_yaml(crd(), "app/maintenance/crd.py"),
        *(_as_yaml(make(), "app/cleanup/policies/crd.py") for make in POLICY_CRDS.values()),
    ]
    return {
        chart / "files" / "rule-rights.yaml": _as_yaml(rights, "each rule's service_rights()"),
        chart / "files" / "kinds.yaml": _as_yaml(BUILT_IN, "app/config/kinds.py"),
        chart / "files" / "crds.yaml": "---\n".join(crds),
        chart / "files" / "policy-admission.yaml": "---\n".join(
            _as_yaml(make(each), "app/cleanup/policies/admission.py")
            for each in SPECS
            for make in (admission_policy, admission_binding)
        ),
        chart / "files" / "maintenance-policy.yaml": "---\n".join(
            _as_yaml(each, "app/maintenance/policy.py") for each in (policy(), binding())
        ),
        schema: _values_schema(json.loads(schema.read_text())),
    }


def main(chart: str, *flags: str) -> None:
    for path, text in generated_files(Path(chart)).items():
        if "--check" not in flags:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date: run 'make openapi'.")


if __name__ == "__main__":
    main(*sys.argv[1:])
