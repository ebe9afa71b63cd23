"""Actions and the alert gate in the configuration file. Only it defines actions: a Job on a node is root there."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, field_validator, model_validator

from app.common.durations import PositiveDuration
from app.common.models import Input, Line, ShortName
from app.kube.selectors import LabelKey
from app.outbound.endpoints import Endpoint
from app.outbound.webhooks import SignedWebhook

BUILT_IN_ACTIONS = ("manual", "none")
Until = Literal["done", "rebooted", "nodeGone"]


def _check_pattern(pattern: str) -> str:
    if re.search(r"(?:^|[\w|])\*", pattern):  # valid or not, it would not match what its author meant
        raise ValueError(f"{pattern!a:.80} is read as a regular expression, so write .* in place of *")
    if re.search(r"\(\?<?[=!]|\\[1-9]", pattern):
        raise ValueError("Prometheus's regular expressions have no lookaround and no backreferences")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!a:.80} is not a regular expression: {error}") from None
    if not pattern.strip():
        raise ValueError("this is empty; write .* for every alert")
    return pattern


AlertPattern = Annotated[Line, AfterValidator(_check_pattern)]


class PrometheusConfig(Endpoint):
    """The Prometheus that `pauseWhileAlerts` asks. Its `url` is what comes before /api/v1."""

    token_file: Path | None = None
    """Holds a bearer token. It is read for each request."""


class WebhookAction(SignedWebhook):
    """A POST that is signed as Standard Webhooks describes."""


class PodMetadata(Input):
    labels: dict[LabelKey, str] = {}
    annotations: dict[LabelKey, str] = {}


class JobAction(Input):
    """A pod template. It runs once on the node, as a Job."""

    namespace: ShortName | None = None
    """Where the Job is made. The service's own namespace by default."""
    metadata: PodMetadata = PodMetadata()
    spec: dict[str, Any]
    """A pod's spec. Caretaker sets `nodeName` and `restartPolicy`, and adds a toleration of every taint."""

    @field_validator("spec")
    @classmethod
    def _can_run_once(cls, spec: dict[str, Any]) -> dict[str, Any]:
        if "nodeName" in spec:
            raise ValueError("leave out nodeName; it is set to the node that is maintained")
        if spec.get("restartPolicy", "Never") != "Never":
            raise ValueError("restartPolicy must be Never, because an action runs once")
        for key in ("containers", "initContainers", "tolerations"):
            _require_mappings(spec, key, key)
        if not spec.get("containers"):
            raise ValueError("containers is required")
        for key in ("containers", "initContainers"):
            for index, container in enumerate(spec.get(key, [])):
                _require_mappings(container, "env", f"{key}[{index}].env")
                if missing := [field for field in ("name", "image") if not container.get(field)]:
                    raise ValueError(f"{key}[{index}].{missing[0]} is required")
        return spec


def _require_mappings(parent: dict[str, Any], key: str, place: str) -> None:
    items = parent.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError(f"{place} must be a list whose entries have keys and values")


class ActionConfig(Input):
    """What is done to a drained node."""

    model_config = ConfigDict(json_schema_extra={"oneOf": [{"required": ["job"]}, {"required": ["webhook"]}]})

    job: JobAction | None = None
    webhook: WebhookAction | None = None
    until: Until = "done"
    """What ends the action: the Job's success or the webhook's 2xx, a new boot id, or the Node's removal."""
    timeout: PositiveDuration = 1800
    """The action fails if it has not ended by then."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if (self.job is None) == (self.webhook is None):
            raise ValueError("give exactly one of job and webhook")
        return self


def _not_built_in(name: str) -> str:
    if name in BUILT_IN_ACTIONS:
        raise ValueError(f"the action {name} is built in; choose another name")
    return name


ActionName = Annotated[ShortName, AfterValidator(_not_built_in)]
