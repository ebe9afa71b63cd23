"""The admission policy that asks the author of an applied maintenance for the rights that the API would ask for."""

import contextlib
from datetime import datetime, timedelta
from typing import Any

import msgspec

from app.cache.records.base import Time, Wire
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, ObjectMissing, Rejected
from app.kube.resources import ADMISSION_BINDINGS, ADMISSION_POLICIES, GROUP, manifest
from app.kube.reviews import API_GROUP
from app.maintenance.config import BUILT_IN_ACTIONS
from app.maintenance.store import MAINTENANCES, OWN_NAME
from app.operations.finalizer import FINALIZER

NAME = MAINTENANCES.name
POLICIES, BINDINGS = ADMISSION_POLICIES, ADMISSION_BINDINGS

# API servers load policies once a second, and creation times are cut to whole seconds.
TAKES_EFFECT = timedelta(seconds=3)
_PROBE = "caretaker-policy-probe"  # refused to everyone, which shows that the policy is enforced


def _may(verb: str, resource: str, narrowed: str = "") -> str:
    return f"authorizer.group('{API_GROUP}').resource('{resource}'){narrowed}.check('{verb}').allowed()"


def _lacks(right: str) -> str:
    """CEL for the API's own words. `right` may step out of the quotes."""
    return f"request.userInfo.username + ' may not {right} cluster-wide.'"


def _unless_service(applies: str, needs: str, message: str) -> dict[str, str]:
    expression = f"!({applies}) || variables.isService || {needs}"
    return {"expression": expression, "messageExpression": message, "reason": "Forbidden"}


def policy() -> dict[str, Any]:
    creates, updates = "request.operation == 'CREATE'", "request.operation == 'UPDATE'"
    built_in = ", ".join(map(repr, BUILT_IN_ACTIONS))
    unchanged = " && ".join(
        f"object.{part} == oldObject.{part}"
        for part in (
            "spec",
            *(f"metadata.?{key}" for key in ("labels", "annotations", "ownerReferences", "finalizers")),
        )
    )
    overrides = (
        "object.spec.?drain.?disableEviction.orValue(false) || object.spec.?drain.?deadline.hasValue()"
    )
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE", "DELETE"],
        "resources": ["maintenances", "maintenances/status"],
        "scope": "*",
    }
    validations = [
        _unless_service(creates, _may("create", "maintenances"), _lacks(f"create maintenances.{API_GROUP}")),
        _unless_service(
            f"{creates} && !(variables.action in [{built_in}])",
            _may("use", "actions", ".name(variables.action)"),
            "'spec.action: ' + " + _lacks(f"use actions.{API_GROUP} ' + variables.action + '"),
        ),
        _unless_service(
            f"{creates} && ({overrides})",
            _may("create", "drains", ".subresource('override')"),
            "'spec.drain: ' + " + _lacks(f"create drains.{API_GROUP}/override"),
        ),
        # Deleting cancels, and so does naming an owner that is gone.
        _unless_service(
            f"request.operation == 'DELETE' || ({updates} && !({unchanged}))",
            _may("update", "maintenances"),
            _lacks(f"update maintenances.{API_GROUP}"),
        ),
        _unless_service(
            "request.?subResource.orValue('') == 'status'", "false", "'Only Caretaker writes the status.'"
        ),
        _unless_service(
            f"{updates} && '{FINALIZER}' in oldObject.metadata.?finalizers.orValue([])",
            f"'{FINALIZER}' in object.metadata.?finalizers.orValue([])",
            "'Caretaker removes its finalizer once it has put the nodes back.'",
        ),
        _unless_service(
            creates,
            f"!object.metadata.name.matches('^{OWN_NAME}$')",
            "'metadata.name: names of this form are for the maintenances that Caretaker makes.'",
        ),
        {
            "expression": f"!({creates}) || object.metadata.name != '{_PROBE}'",
            "message": f"{_PROBE} is reserved.",
        },
    ]
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "resourceRules": [rule],
        },
        "variables": [
            # The service has asked its caller already. No role that is written for callers has this right.
            {"name": "isService", "expression": _may("execute", "controller")},
            {"name": "action", "expression": "object.spec.?action.orValue('manual')"},
        ],
        "validations": validations,
    }
    return manifest(POLICIES, NAME, spec=spec)


def binding() -> dict[str, Any]:
    return manifest(BINDINGS, NAME, spec={"policyName": NAME, "validationActions": ["Deny"]})


class _Write(Wire, frozen=True):
    time: Time | None = None
    subresource: str = ""


class _Metadata(Wire, frozen=True):
    creation_timestamp: Time
    managed_fields: tuple[_Write, ...] = ()


class _Installed(msgspec.Struct):
    metadata: _Metadata
    spec: dict[str, Any]

    @property
    def written_at(self) -> datetime:
        writes = (each.time for each in self.metadata.managed_fields if each.time and not each.subresource)
        return max([self.metadata.creation_timestamp, *writes])


async def why_unchecked(client: KubeClient, created_at: datetime) -> str | None:
    """None if the policy, as this release has it, has been in force since before `created_at`."""
    for resource, expected in ((POLICIES, policy()), (BINDINGS, binding())):
        subject = f"the {resource.kind} {NAME}"
        try:
            installed = decode(await client.get(resource.path("", NAME)), _Installed)
        except ObjectMissing:
            return f"{subject} is missing"
        if installed.spec != expected["spec"]:
            return f"{subject} is not the one that comes with this release"
        if installed.written_at + TAKES_EFFECT > created_at:
            return f"{subject} was not yet in force when it was made"
    probe = manifest(MAINTENANCES, _PROBE, spec={"nodes": [_PROBE]})
    try:
        with contextlib.suppress(Conflict):
            await client.create(f"{MAINTENANCES.collection()}?dryRun=All", probe)
    except Rejected as error:
        if f"{_PROBE} is reserved" in error.message:
            return None
        raise
    return f"the API server does not enforce the {POLICIES.kind} {NAME}"
