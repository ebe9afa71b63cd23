"""The `apps` section of the configuration file."""

from typing import Literal

from pydantic import Field, IPvAnyNetwork

from app.cache.records.base import Record
from app.common.models import Input, Name
from app.kube.selectors import LabelKey, SelectorText, parse_selector


class StorageClassConfig(Input):
    name: Name
    provisioner: str = Field(min_length=1)
    reclaim_policy: Literal["Delete", "Retain"] = "Delete"
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allow_volume_expansion: bool = False
    parameters: dict[str, str] = {}
    mount_options: list[str] = []


class AppsConfig(Input):
    enabled: bool = True
    """Without the app view, the service needs fewer rights and watches fewer kinds."""
    id_label: LabelKey = "app.kubernetes.io/instance"
    version_label: LabelKey = "app.kubernetes.io/version"
    selector: SelectorText | None = None
    """Only objects with these labels belong to apps."""
    include_secrets: bool = False
    """List the names of an app's Secrets. That needs the right to list Secrets cluster-wide."""
    ensure_storage_classes: list[StorageClassConfig] = []
    """Created at start if absent, and never changed."""
    probe_networks: list[IPvAnyNetwork] = []
    """The networks that probes of external apps may reach."""

    def app_id(self, record: Record) -> str | None:
        """Its app label, if it is among the objects that belong to apps."""
        if self.selector and not parse_selector(self.selector).matches(record.labels):
            return None
        return record.labels.get(self.id_label)
