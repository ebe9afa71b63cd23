"""What the configuration file holds."""

from typing import Any, Self

from pydantic import ValidationError, ValidationInfo, field_validator, model_validator

from app.apps.config import AppsConfig
from app.cleanup.cloud_rule import CloudRule
from app.cleanup.models import ReaperConfig
from app.cleanup.rule import KubeRule
from app.cloud.config import CloudConfig
from app.common.models import Input, suggest
from app.events.notify.config import Receivers
from app.history.config import HistoryConfig
from app.maintenance.config import BUILT_IN_ACTIONS, ActionConfig, ActionName, PrometheusConfig
from app.maintenance.triggers.models import TriggerConfig

# Under `apps`, these mean "none" when left empty. An empty label or switch has no such meaning.
MAY_BE_EMPTY = ("selector", "ensureStorageClasses", "probeNetworks", "parameters", "mountOptions")


class Config(Input):
    """Caretaker's configuration file."""

    reapers: list[ReaperConfig] = []
    apps: AppsConfig = AppsConfig()
    cloud: CloudConfig | None = None
    actions: dict[ActionName, ActionConfig] = {}
    """What a maintenance can do to a drained node, by name."""
    prometheus: PrometheusConfig | None = None
    triggers: list[TriggerConfig] = []
    notify: Receivers = []
    history: HistoryConfig = HistoryConfig()

    @field_validator("reapers", "triggers", "notify")
    @classmethod
    def _names_differ(cls, entries: list[Any], info: ValidationInfo) -> list[Any]:
        names = [entry.name for entry in entries if entry.name]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            what = "receivers" if info.field_name == "notify" else info.field_name
            raise ValueError(f"two {what} are named {repeated[0]}")
        return entries

    @model_validator(mode="after")
    def _triggers_have_what_they_name(self) -> Self:
        actions = [*BUILT_IN_ACTIONS, *self.actions]
        for index, trigger in enumerate(self.triggers):
            options, place = trigger.maintenance, ("triggers", index, "maintenance")
            if options.action not in actions:
                hint = suggest(options.action, actions)
                raise _mistake((*place, "action"), f"there is no action {options.action!r}; {hint}")
            if options.pause_while_alerts and not self.prometheus:
                raise _mistake((*place, "pauseWhileAlerts"), "this needs the section prometheus")
        return self

    @model_validator(mode="after")
    def _history_keeps_the_undos(self) -> Self:
        for index, reaper in enumerate(self.reapers):
            undo_for = reaper.rule.undo_for if isinstance(reaper.rule, KubeRule) else 0
            place = ("reapers", index, "rule", "undoFor")
            if undo_for and not self.history.enabled:
                raise _mistake(place, "this needs the history; set it to 0, or history.enabled to true")
            if undo_for > self.history.keep_for:
                raise _mistake(place, "this is longer than history.keepFor")
        return self

    @model_validator(mode="after")
    def _cloud_has_the_rules(self) -> Self:
        for reaper in self.reapers:
            if isinstance(rule := reaper.rule, CloudRule):
                if self.cloud is None:
                    raise ValueError(
                        f"the reaper {reaper.name} has the rule {rule.type}, which needs the section cloud"
                    )
                if self.cloud.provider not in rule.providers:
                    raise ValueError(
                        f"the reaper {reaper.name} has the rule {rule.type}, which {self.cloud.provider} lacks"
                    )
        return self


def _mistake(location: tuple[int | str, ...], message: str) -> ValidationError:
    return ValidationError.from_exception_data(
        "Config", [{"type": "value_error", "loc": location, "input": None, "ctx": {"error": message}}]
    )
