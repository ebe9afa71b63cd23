"""The policies' CRDs, made from the rule classes."""

import functools
from collections import defaultdict
from collections.abc import Callable

from app.cleanup.policies.models import CHOOSE_NAMESPACES, SPECS, PolicyStatus, rules_of
from app.common.models import DNS_LABEL
from app.kube.resources import Resource
from app.records.schema import PRESERVED, Converter, Schema, definition

_COLUMNS = (
    ("Rule", "string", ".spec.rule.type"),
    ("Armed", "boolean", ".spec.armed"),
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status'),
    ("Halted", "string", '.status.conditions[?(@.type=="Halted")].status'),
    ("Deleted", "integer", ".status.totals.deleted"),
    ("Age", "date", ".metadata.creationTimestamp"),
    ("Why", "string", '.status.conditions[?(@.type=="Halted")].message'),
)


def rule_schemas(resource: Resource) -> dict[str, Schema]:
    """By type, each rule as this kind of policy takes it."""
    schemas = {}
    for name, rule in rules_of(resource).items():
        converter = Converter(rule, strict=True)
        schemas[name] = schema = converter.convert(converter.root, "spec.rule")
        for field in CHOOSE_NAMESPACES if resource.namespaced else ():
            del schema["properties"][field]
        schema["required"] = [field for field in schema["required"] if field in schema["properties"]]
    return schemas


def _never_pruned(schema: Schema) -> Schema:
    """The API server drops an unknown or empty field, and without its `selector` a rule selects everything."""
    for field in schema.get("properties", {}).values():
        _never_pruned(field)["nullable"] = True
    if "items" in schema:
        _never_pruned(schema["items"])
    if schema.get("type") == "object":
        schema |= PRESERVED
    return schema


def _shared(by_rule: dict[str, Schema], rules: int) -> Schema:
    """One field of several rules. It has only the limits that they all have, and the leader checks the rest."""
    first, *others = by_rule.values()
    shared = {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}
    typed = shared.keys() & {"type", "x-kubernetes-int-or-string"}
    if not typed or (shared.get("type") == "array" and "items" not in shared):
        shared = dict(PRESERVED)
    meanings = defaultdict(list)
    for name, field in by_rule.items():
        meanings[field.get("description", "")].append(name)
    texts = (
        text if len(names) == rules else f"For {', '.join(names)}. {text}" for text, names in meanings.items()
    )
    description = " ".join(each.strip() for each in texts)
    return shared | ({"description": description} if description else {})


def _rule(resource: Resource) -> Schema:
    """A CRD has no unions, so this has the fields of all rules."""
    schemas = rule_schemas(resource)
    by_field: dict[str, dict[str, Schema]] = defaultdict(dict)
    for name, schema in schemas.items():
        for field, shape in schema["properties"].items():
            by_field[field][name] = shape
    fields = {field: _shared(by_rule, len(schemas)) for field, by_rule in by_field.items()}
    fields["type"] = {"type": "string", "enum": list(schemas), "description": "Which rule it is."}
    return {
        "type": "object",
        "description": "What it deletes.",
        "required": ["type"],
        "properties": fields,
        "x-kubernetes-validations": [
            {"rule": f"self.type != '{name}' || has(self.{field})", "message": f"{name} needs {field}"}
            for name, schema in schemas.items()
            for field in schema["required"]
            # CEL cannot see a field that has no type.
            if field != "type" and fields[field].keys() & {"type", "x-kubernetes-int-or-string"}
        ],
    }


def spec_schema(resource: Resource) -> Schema:
    converter = Converter(SPECS[resource], strict=True)
    del converter.root["properties"]["rule"]
    spec = converter.convert(converter.root, "spec")
    spec["properties"]["rule"] = _rule(resource)
    return _never_pruned(spec)


def crd(resource: Resource) -> Schema:
    where = "in its own namespace" if resource.namespaced else "in the namespaces that it names"
    status = Converter(PolicyStatus, strict=False)
    # With a dot in it, NAMESPACE.NAME could stand for two policies.
    name = {"type": "string", "maxLength": 63, "pattern": f"^{DNS_LABEL}$"}
    schema = {
        "type": "object",
        "description": f"Keeps a cleanup rule running {where}.",
        "required": ["spec"],
        "properties": {
            "metadata": {"type": "object", "properties": {"name": name}},
            "spec": spec_schema(resource),
            "status": status.convert(status.root, "status"),
        },
    }
    return definition(resource, schema, _COLUMNS)


POLICY_CRDS: dict[str, Callable[[], Schema]] = {each.plural: functools.partial(crd, each) for each in SPECS}
