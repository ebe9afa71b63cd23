"""What the configuration file holds."""

from pydantic import field_validator

from app.apps.config import AppsConfig
from app.cleanup.models import ReaperConfig
from app.common.models import Input

# Under `apps`, these mean "none" when left empty. An empty label or switch has no such meaning.
MAY_BE_EMPTY = ("selector", "ensureStorageClasses", "probeNetworks", "parameters", "mountOptions")


class Config(Input):
    """Caretaker's configuration file."""

    reapers: list[ReaperConfig] = []
    apps: AppsConfig = AppsConfig()

    @field_validator("reapers")
    @classmethod
    def _names_differ(cls, reapers: list[ReaperConfig]) -> list[ReaperConfig]:
        names = [reaper.name for reaper in reapers]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"two reapers are named {repeated[0]}")
        return reapers
