"""The Maintenance CRD. Its schema comes from the models, so that `kubectl apply` refuses what the API refuses."""

from app.common.models import DNS_SUBDOMAIN
from app.kube.selectors import LABEL_NAME
from app.maintenance.config import BUILT_IN_ACTIONS
from app.maintenance.models import NEEDS_EMPTY_NODE, Maintenance, MaintenanceRequest
from app.maintenance.status import Condition
from app.maintenance.store import MAINTENANCES
from app.records.schema import Converter, Schema, definition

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
_NOT_IN_STATUS = ("id", "request", "replayed", "unreadable")
_COLUMNS = (
    ("State", "string", ".status.state"),
    ("Done", "integer", ".status.progress.done"),
    ("Total", "integer", ".status.progress.total"),
    ("Paused", "string", '.status.conditions[?(@.type=="Paused")].status'),
    ("Age", "date", ".metadata.creationTimestamp"),
    ("Why", "string", '.status.conditions[?(@.type=="Complete")].message'),
)


def _spec() -> Schema:
    converter = Converter(MaintenanceRequest, strict=True, rules=_RULES)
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
    converter, conditions = Converter(Maintenance, strict=False), Converter(Condition, strict=False)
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
    return definition(MAINTENANCES, schema, _COLUMNS)
