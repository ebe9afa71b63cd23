"""What the configuration file holds."""

from typing import Self

from pydantic import field_validator, model_validator

from app.apps.config import AppsConfig
from app.cleanup.cloud_rule import CloudRule
from app.cleanup.models import ReaperConfig
from app.cloud.config import CloudConfig
from app.common.models import Input
from app.maintenance.config import ActionConfig, ActionName, PrometheusConfig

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

    @field_validator("reapers")
    @classmethod
    def _names_differ(cls, reapers: list[ReaperConfig]) -> list[ReaperConfig]:
        names = [reaper.name for reaper in reapers]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"two reapers are named {repeated[0]}")
        return reapers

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
