"""Loaded by schemathesis: points its requests at the test's own objects, and notes each answer."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import schemathesis

from app.common.models import DNS_SUBDOMAIN

SCENE = json.loads(os.environ["CONTRACT_SCENE"])
# They may end a lease or an app, and the other routes still need theirs.
_ON_SPARES = ("putIdleLease", "deleteIdleLease", "unregisterApp")
_calls = Counter()


def _operation_id(case):
    return case.operation.definition.raw["operationId"]


def _is_name(value):
    return isinstance(value, str) and len(value) <= 253 and re.fullmatch(DNS_SUBDOMAIN, value)


def _real_parameters(case):
    if _operation_id(case) in _ON_SPARES:
        return {"tenant": SCENE["namespace"], "id": "spare", "name": "spare"}
    real = SCENE["ids"][case.path.split("/")[2]]
    name = SCENE["borrowed"] if _operation_id(case) == "releaseNode" else real
    return {"tenant": SCENE["namespace"], "id": real, "name": name}


def _in_own_namespace(value):
    if isinstance(value, list):
        return [_in_own_namespace(each) for each in value]
    if not isinstance(value, dict):
        return value
    value = {key: _in_own_namespace(each) for key, each in value.items()}
    if _is_name(value.get("namespace")):
        value["namespace"] = SCENE["namespace"]
    if isinstance(value.get("namespaces"), list):
        value["namespaces"] = [SCENE["namespace"] if _is_name(each) else each for each in value["namespaces"]]
    return value


def _one_way(case):
    """The document cannot say "either, not both" in a way that generators take well."""
    body = dict(case.body)
    if case.path in ("/v1/maintenances", "/v1/maintenances/plan"):
        # Paused, so that it does not take the node from the drains.
        body |= {"action": "none", "by": None, "pauseWhileAlerts": None, "paused": True}
    if (
        case.path.startswith(("/v1/drains", "/v1/maintenances"))
        and "{" not in case.path
        and (body.get("nodes") or not body.get("nodeSelector"))
    ):
        return body | {"nodes": body.get("nodes") or [SCENE["drained"]], "nodeSelector": None}
    if case.path == "/v1/cleanups":
        return body | {"reaper": None if body.get("rule") else SCENE["ids"]["reapers"]}
    if case.path == "/v1/restores":
        case.query = {"namespace": SCENE["namespace"]}
        return {"operation": SCENE["undone"], "dryRun": body.get("dryRun", True)}
    return body


def _on_own_nodes(body):
    body = dict(body)
    if isinstance(body.get("nodes"), list):
        body["nodes"] = [SCENE["drained"] if _is_name(each) else each for each in body["nodes"]]
    if isinstance(selector := body.get("nodeSelector"), str) and selector.strip():
        body["nodeSelector"] = f"{SCENE['selector']},{selector}"
    return body


def _is_step(case):
    return case.meta is not None and case.meta.phase.name == "stateful"


def _prepare_step(case):
    """Path parameters stay as a link gave them. Lists show this test's objects, so links lead to those."""
    own = {
        "listNodes": {"selector": SCENE["selector"]},
        "listMaintenances": {"state": "succeeded"},
        "listApps": {"tenant": SCENE["namespace"], "id": SCENE["ids"]["tenants"]},
    }
    case.query = own.get(_operation_id(case), case.query)
    if case.path.startswith("/v1/nodes/"):
        name = case.path_parameters.get("name")
        if _is_name(name) and name not in (SCENE["ids"]["nodes"], SCENE["drained"], SCENE["borrowed"]):
            case.path_parameters["name"] = f"{SCENE['namespace']}-absent"
    if isinstance(case.body, dict):
        case.body = _on_own_nodes(_in_own_namespace(_one_way(case)))


@schemathesis.hook
def before_call(context, case, kwargs):
    """Two calls in three get real ids. Nodes are always replaced, since no namespace's RBAC fences them."""
    if _is_step(case):
        _prepare_step(case)
        return
    _calls[_operation_id(case)] += 1
    real = _calls[_operation_id(case)] % 3 != 0
    for name, value in dict(case.path_parameters or {}).items():
        if (real or _operation_id(case) == "putIdleLease") and _is_name(value):
            case.path_parameters[name] = _real_parameters(case)[name]
        elif (case.path.startswith("/v1/nodes/") or case.method == "DELETE") and _is_name(value):
            case.path_parameters[name] = f"{SCENE['namespace']}-absent"
    if isinstance(case.body, dict):
        case.body = _on_own_nodes(_in_own_namespace(_one_way(case)) if real else case.body)


@schemathesis.hook
def after_call(context, case, response):
    with Path(SCENE["answers"]).open("a") as answers:
        answers.write(
            f"{_operation_id(case)} {response.status_code} {'step' if _is_step(case) else 'alone'}\n"
        )
