"""Turns the framework's OpenAPI document into one that clients can be generated from."""

import json
import re
from pathlib import Path
from typing import Any, cast

import yaml
from pydantic import BaseModel

from app.api.links import add_links
from app.apps.models import PodChange
from app.cleanup.rules import RULES
from app.common.problems import Problem

_BEARER = {"type": "http", "scheme": "bearer", "description": "A token that the cluster accepts."}
# Names that are clear inside their module, and not in a client's one flat list.
_PUBLIC_NAMES = {
    "Amounts": "ResourceAmounts",
    "External": "ExternalApp",
    "Parent": "ParentReference",
    "Plan": "DrainPlan",
    "RegisterRequest": "RegisterAppRequest",
    "Status": "ServiceStatus",
    "Target": "ExternalTarget",
    "Touched": "TouchResult",
} | {rule.__name__: f"{rule.__name__}Rule" for rule in RULES.values()}
_UNSEEN = (Problem, PodChange)  # no route returns them as its model
_EXAMPLES = Path(__file__).with_name("examples.yaml")
_REFERENCE = re.compile(r'(?<="#/components/schemas/)[^"]+')


def for_clients(generated: dict[str, Any]) -> dict[str, Any]:
    known = {model.__name__: _schema(model) for model in _UNSEEN} | generated["components"]["schemas"]
    whole = generated | {"components": {"schemas": known}}
    text = _REFERENCE.sub(lambda found: _public_name(found[0]), json.dumps(whole))
    document = cast(dict[str, Any], json.loads(text))
    components = document["components"]
    schemas = components["schemas"]
    named = {_public_name(name): schema | {"title": _public_name(name)} for name, schema in schemas.items()}
    if len(named) < len(schemas):
        raise ValueError("two schemas would have the same public name")
    components["schemas"] = dict(sorted(named.items()))
    components["securitySchemes"] = {"bearer": _BEARER}
    examples = yaml.safe_load(_EXAMPLES.read_text())
    for operations in document["paths"].values():
        for operation in operations.values():
            for parameter in operation.get("parameters", ()):
                parameter["schema"] = _without_null(parameter["schema"])
            stream = operation["responses"].get("200", {}).get("content", {}).get("text/event-stream", {})
            stream.pop("itemSchema", None)  # FastAPI adds it, but it is not part of OpenAPI 3.1
            for status, response in operation["responses"].items():
                if status.startswith("2") and (body := response.get("content", {}).get("application/json")):
                    body["example"] = examples.get(operation["operationId"])
    add_links(document["paths"])
    return document


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
    return {key: value for key, value in schema.items() if key != "$defs"}


def _public_name(name: str) -> str:
    if page := re.fullmatch(r"Page_(\w+)_", name):
        return f"{_public_name(page[1])}Page"
    return _PUBLIC_NAMES.get(name, name.removesuffix("View"))


def _without_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query or a header cannot say null: an optional parameter is left out."""
    match schema:
        case {"anyOf": [only, {"type": "null"}], **rest}:
            return {**only, **rest}
    return schema
