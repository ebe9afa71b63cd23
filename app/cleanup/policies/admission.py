"""The admission policies that check a policy's author, and refuse the fields that its rule does not have.

Caretaker never learns who applied a policy. Only the API server can refuse an author who names a ServiceAccount
that is stronger than they are, so no policy runs while these are missing, and none that is older than they are.
"""

import contextlib
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec

from app.cleanup.policies.crd import rule_schemas, spec_schema
from app.cleanup.policies.models import SPECS
from app.common.times import EARLIEST, LATEST
from app.kube.client import KubeClient, decode
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import ADMISSION_BINDINGS, ADMISSION_POLICIES, GROUP, Resource, manifest
from app.records.schema import Schema

REVIEWED = f"{GROUP}/reviewed"


def _known_fields(path: str, known: str, applies: str = "true") -> Iterator[Schema]:
    """`known` is CEL for the list of the keys that may stand at `path`."""
    unknown = f"object.{path}.filter(key, !(key in {known}))"
    empty = f"object.{path}.filter(key, object.{path}[key] == null)"
    yield {
        "expression": f"!({applies}) || size({unknown}) == 0",
        "messageExpression": f"'{path}.' + {unknown}[0] + ': unknown key; the valid ones are ' + {known}.join(', ')",
    }
    yield {
        "expression": f"!({applies}) || size({empty}) == 0",
        "messageExpression": f"'{path}.' + {empty}[0] + ': it has no value; give one, or leave the field out'",
    }


def _author(resource: Resource) -> Schema:
    """Whoever may impersonate an account gains nothing from a policy that runs as that account."""
    name, namespace, whom = "object.spec.serviceAccountName", "request.namespace", "the ServiceAccount"
    if not resource.namespaced:
        name = "object.spec.?serviceAccountName.orValue('')"
        namespace = f"{name} == '' ? '' : object.spec.?serviceAccountNamespace.orValue('')"
        whom = f"' + ({name} == '' ? 'every ServiceAccount' : 'the ServiceAccount') + '"
    accounts = f"authorizer.group('').resource('serviceaccounts').namespace({namespace})"
    return {
        "expression": f"{accounts}.name({name}).check('impersonate').allowed()",
        "messageExpression": (
            f"'spec.serviceAccountName: ' + request.userInfo.username + ' may not impersonate {whom} ' + {name}"
        ),
        "reason": "Forbidden",
    }


def admission_policy(resource: Resource) -> Schema:
    spec = spec_schema(resource)["properties"]
    by_type = {name: list(schema["properties"]) for name, schema in rule_schemas(resource).items()}
    validations = [
        *_known_fields("spec", str(list(spec))),
        *_known_fields("spec.rule", "variables.fields"),
        *(
            validation
            for field, shape in spec["rule"]["properties"].items()
            if "properties" in shape
            for validation in _known_fields(
                f"spec.rule.{field}", str(list(shape["properties"])), f"has(object.spec.rule.{field})"
            )
        ),
        _author(resource),
    ]
    match = {
        "apiGroups": [resource.group],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": [resource.plural],
    }
    return manifest(
        ADMISSION_POLICIES,
        resource.name,
        spec={
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [match]},
            # So that other controllers can go on labelling it, and removing their finalizers.
            "matchConditions": [
                {"name": "newSpec", "expression": "oldObject == null || object.spec != oldObject.spec"}
            ],
            "variables": [{"name": "fields", "expression": f"{by_type}[object.spec.rule.type]"}],
            "validations": validations,
        },
    )


def admission_binding(resource: Resource) -> Schema:
    spec = {"policyName": resource.name, "validationActions": ["Deny"]}
    return manifest(ADMISSION_BINDINGS, resource.name, spec=spec)


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str
    creation_timestamp: datetime
    annotations: dict[str, str] = {}


class _Installed(msgspec.Struct):
    metadata: _Metadata
    spec: Schema


class Unchecked(NamedTuple):
    """A policy that was created before `until` may have been written, or changed, by anyone."""

    why: str
    until: datetime = LATEST


async def unchecked_authors(client: KubeClient, resource: Resource) -> Unchecked:
    advice = "The chart installs it with its CRDs; see the value policies.admissionPolicy."
    found = []
    for kind in (ADMISSION_POLICIES, ADMISSION_BINDINGS):
        try:
            installed = decode(await client.get(kind.path("", resource.name)), _Installed)
        except ObjectMissing:
            return Unchecked(f"The {kind.kind} {resource.name} is missing. {advice}")
        found.append((installed.metadata, kind))
    if "Deny" not in installed.spec.get("validationActions", ()):
        return Unchecked(f"The {ADMISSION_BINDINGS.kind} {resource.name} does not deny. {advice}")
    newer, kind = max(found, key=lambda each: each[0].creation_timestamp)
    why = (
        "It is older than the admission policy. Delete it and apply it again. Or an administrator reviews every "
        f"{resource.kind}, and runs: kubectl annotate --overwrite {kind.plural} {resource.name} {REVIEWED}={newer.uid}"
    )
    # By the UID, so that a review that is kept in git does not also pass the next gap.
    return Unchecked(
        why, EARLIEST if newer.annotations.get(REVIEWED) == newer.uid else newer.creation_timestamp
    )


async def install_admission(client: KubeClient) -> None:
    """For a service that runs without the chart, and so makes its own CRDs too."""
    for resource in SPECS:
        if (await unchecked_authors(client, resource)).until == LATEST:
            for kind, make in (
                (ADMISSION_POLICIES, admission_policy),
                (ADMISSION_BINDINGS, admission_binding),
            ):
                with contextlib.suppress(Conflict):
                    await client.create(kind.collection(), make(resource))
