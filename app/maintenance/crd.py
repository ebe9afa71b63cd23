"""The Maintenance CRD. Its schema comes from the models, so that `kubectl apply` refuses what the API refuses."""

from typing import Any

from pydantic import BaseModel

from app.common.models import DNS_SUBDOMAIN
from app.kube.resources import CRDS, GROUP, manifest
from app.kube.selectors import LABEL_NAME
from app.maintenance.config import BUILT_IN_ACTIONS
from app.maintenance.models import NEEDS_EMPTY_NODE, Maintenance, MaintenanceRequest
from app.maintenance.status import Condition
from app.maintenance.store import MAINTENANCES

Schema = dict[str, Any]

_KEY = f"(?:{DNS_SUBDOMAIN}/)?{LABEL_NAME}"
_VALUE = rf"\s*(?:{LABEL_NAME})?\s*"
_TEST = rf"\s+(?:in|notin)\s*\({_VALUE}(?:,{_VALUE})*\)|\s*(?:==?|!=){_VALUE}|\s*[<>]\s*[0-9]+"
_TERM = rf"\s*(?:!\s*{_KEY}|{_KEY}(?:{_TEST})?)\s*"
_IS_SELECTOR = f"self.matches(r'^{_TERM}(?:,{_TERM})*$')"
_A_SELECTOR = "expected a label selector, such as app=web, tier!=db, env in (dev,qa), key or !key"
_A_ZONE = "expected a time zone, such as Europe/Berlin"
_ONE_LINE = r"!self.matches(r'[\x00-\x1f\x7f-\x9f\x{2028}-\x{202e}\x{2066}-\x{2069}]')"
_ACTS_ON_AN_EMPTY_NODE = (
    f"!has(self.action) || self.action in {list(BUILT_IN_ACTIONS)}"
    " || !has(self.drain) || !has(self.drain.podSelector) || self.drain.podSelector.trim() == ''"
)
_POSITIVE = {"string(self).matches('[1-9]')": "the duration must be longer than zero"}

# What the models check in code, in CEL, by the field's path. The leader still checks each spec with the models.
_RULES: dict[str, dict[str, str]] = {
    "spec": {
        "has(self.nodes) != has(self.nodeSelector)": "give either nodes or nodeSelector",
        _ACTS_ON_AN_EMPTY_NODE: f"action: {NEEDS_EMPTY_NODE}",
    },
    "spec.nodeSelector": {_IS_SELECTOR: _A_SELECTOR},
    "spec.by": {f"self.matches(r'^{_KEY}$')": "expected a label's key, such as topology.kubernetes.io/zone"},
    "spec.windows": {
        "self.from != self.to": 'from and to are the same; a whole day is from "00:00" to "24:00"'
    },
    "spec.windows.timeZone": {
        "self.matches('^[A-Z]') && self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0": _A_ZONE
    },
    "spec.pauseWhileAlerts": {
        _ONE_LINE: "expected one line of text",
        r"self.trim() != '' && !self.matches(r'(^|[\w|])\*')": "expected a regular expression, with .* in place of *",
        "''.matches(self) || !''.matches(self)": "expected a regular expression",
    },
    "spec.drain.podSelector": {f"self.trim() == '' || {_IS_SELECTOR}": _A_SELECTOR},
    "spec.drain.waitForPods": {_IS_SELECTOR: _A_SELECTOR},
    "spec.drain.reason": {_ONE_LINE: "expected one line of text"},
    "spec.drain.deadline": _POSITIVE,
    "spec.returnTimeout": _POSITIVE,
    "spec.drain.maxParallelNodes": {
        "self == 1": "each node gets a drain of its own, so set maxUnavailable instead"
    },
}
_LIMITS = (
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "required",
)
_NOT_IN_STATUS = ("id", "request", "replayed", "unreadable")
_COLUMNS = (
    ("State", "string", ".status.state"),
    ("Done", "integer", ".status.progress.done"),
    ("Total", "integer", ".status.progress.total"),
    ("Paused", "string", '.status.conditions[?(@.type=="Paused")].status'),
    ("Age", "date", ".metadata.creationTimestamp"),
    ("Why", "string", '.status.conditions[?(@.type=="Complete")].message'),
)


class _Converter:
    """Turns a model's JSON Schema into the structural kind: no references, no unions, and no defaults.

    A default would be written into the spec by the API server. Nothing in a status is limited or pruned, so that
    a newer release can write it before its CRD is upgraded.
    """

    def __init__(self, model: type[BaseModel], *, strict: bool) -> None:
        self.root = model.model_json_schema()
        self._strict = strict

    def convert(self, schema: Schema, path: str) -> Schema:
        choices = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
        if "$ref" in choices[0]:
            choices = [self.root["$defs"][choices[0]["$ref"].rpartition("/")[2]]]
        source = {key: value for each in (*choices, schema) for key, value in each.items()}
        result: Schema = {"description": _described(source)} if "description" in source else {}
        result |= {"x-kubernetes-int-or-string": True} if len(choices) > 1 else {"type": source["type"]}
        if "properties" in source:
            fields = source["properties"].items()
            result["properties"] = {name: self.convert(each, f"{path}.{name}") for name, each in fields}
        if "items" in source:
            result["items"] = self.convert(source["items"], path)
        if not self._strict:
            result |= {"x-kubernetes-preserve-unknown-fields": True} if source["type"] == "object" else {}
            return result | ({"nullable": True} if "anyOf" in schema else {})
        result |= {key: source[key] for key in _LIMITS if key in source}
        if "exclusiveMaximum" in source:
            result["maximum"] = source["exclusiveMaximum"] - 1
        if path in _RULES and "items" not in source:
            result["x-kubernetes-validations"] = [
                {"rule": rule, "message": message} for rule, message in _RULES[path].items()
            ]
        return result


def _described(schema: Schema) -> str:
    text, default = " ".join(schema["description"].split()), schema.get("default")
    if "default" in text or not isinstance(default, str | int):
        return text
    return f"{text} The default is {str(default).lower() if isinstance(default, bool) else default}."


def _spec() -> Schema:
    converter = _Converter(MaintenanceRequest, strict=True)
    spec = converter.convert(converter.root, "spec")
    spec["x-kubernetes-validations"] += [
        {
            "rule": f"has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name} : !has(oldSelf.{name})",
            "fieldPath": f".{name}",
            "message": "only paused may change; delete the maintenance, or apply one with another name",
        }
        for name in spec["properties"]
        if name != "paused"
    ]
    return spec


def _status() -> Schema:
    converter, conditions = _Converter(Maintenance, strict=False), _Converter(Condition, strict=False)
    fields = {key: each for key, each in converter.root["properties"].items() if key not in _NOT_IN_STATUS}
    description = "What GET /v1/maintenances/NAME shows. Only Caretaker writes it."
    status = converter.convert({"type": "object", "description": description, "properties": fields}, "status")
    status["properties"] |= {
        "installation": {
            "type": "string",
            "description": "The namespace of the Caretaker that has taken it.",
        },
        "observedGeneration": {"type": "integer", "description": "The generation that this status answers."},
        "conditions": {
            "type": "array",
            "description": "For `kubectl wait --for=condition=Complete`.",
            "items": conditions.convert(conditions.root, "status.conditions"),
        },
    }
    return status


def crd() -> Schema:
    schema = {
        "type": "object",
        "description": "Takes nodes out of service a few at a time, acts on each, and puts it back.",
        "required": ["spec"],
        # A node's holder is known by its id, so a maintenance must not pass for a drain.
        "x-kubernetes-validations": [
            {
                "rule": "!self.metadata.name.matches('^drain-[0-9a-f]{12,}(-[0-9]+)?$')",
                "message": "metadata.name: names of this form are the ids of drains",
            }
        ],
        "properties": {
            "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": 63}}},
            "spec": _spec(),
            "status": _status(),
        },
    }
    version = {
        "name": MAINTENANCES.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [{"name": n, "type": t, "jsonPath": path} for n, t, path in _COLUMNS],
    }
    names = {
        "plural": "maintenances",
        "singular": "maintenance",
        "kind": "Maintenance",
        "categories": ["caretaker"],
    }
    spec = {"group": GROUP, "scope": "Cluster", "names": names, "versions": [version]}
    return manifest(CRDS, MAINTENANCES.name, spec=spec)
