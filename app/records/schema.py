"""CRDs for the resources that people write, made from the models that the API uses."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from app.kube.resources import CRDS, Resource, manifest

Schema = dict[str, Any]

PRESERVED = {"x-kubernetes-preserve-unknown-fields": True}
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


class Converter:
    """Turns a model's JSON Schema into the structural kind: no references, no unions, and no defaults.

    A default would be written into the spec by the API server. Nothing in a status is limited or pruned, so that
    a newer release can write it before its CRD is upgraded.
    """

    def __init__(
        self, model: type[BaseModel], *, strict: bool, rules: Mapping[str, Mapping[str, str]] | None = None
    ) -> None:
        """`rules` has CEL expressions and their messages, by the field's path."""
        self.root = model.model_json_schema()
        self._strict = strict
        self._rules = rules or {}

    def convert(self, schema: Schema, path: str) -> Schema:
        choices = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
        if "$ref" in choices[0]:
            choices = [self.root["$defs"][choices[0]["$ref"].rpartition("/")[2]]]
        source = {key: value for each in (*choices, schema) for key, value in each.items()}
        result: Schema = {"description": _described(source)} if "description" in source else {}
        if len(choices) > 1 and any(
            each.get("type") not in ("number", "integer", "string") for each in choices
        ):
            return result | PRESERVED  # a CRD has no such union, so only the model checks it
        result |= {"x-kubernetes-int-or-string": True} if len(choices) > 1 else {"type": source["type"]}
        if "properties" in source:
            fields = source["properties"].items()
            result["properties"] = {name: self.convert(each, f"{path}.{name}") for name, each in fields}
        if "items" in source:
            result["items"] = self.convert(source["items"], path)
        if not self._strict:
            result |= PRESERVED if source["type"] == "object" else {}
            return result | ({"nullable": True} if "anyOf" in schema else {})
        result |= {key: source[key] for key in _LIMITS if key in source}
        if "exclusiveMaximum" in source:
            result["maximum"] = source["exclusiveMaximum"] - 1
        if path in self._rules and "items" not in source:
            result["x-kubernetes-validations"] = [
                {"rule": rule, "message": message} for rule, message in self._rules[path].items()
            ]
        return result


def _described(schema: Schema) -> str:
    text, default = " ".join(schema["description"].split()), schema.get("default")
    if "default" in text or not isinstance(default, str | int):
        return text
    return f"{text} The default is {str(default).lower() if isinstance(default, bool) else default}."


def definition(resource: Resource, schema: Schema, columns: Iterable[tuple[str, str, str]]) -> Schema:
    """A CRD with a status subresource. Each column is a name, a type and a JSON path."""
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [{"name": n, "type": t, "jsonPath": path} for n, t, path in columns],
    }
    names = {
        "plural": resource.plural,
        "singular": resource.kind.lower(),
        "kind": resource.kind,
        "categories": ["caretaker"],
    }
    scope = "Namespaced" if resource.namespaced else "Cluster"
    spec = {"group": resource.group, "scope": scope, "names": names, "versions": [version]}
    return manifest(CRDS, resource.name, spec=spec)
