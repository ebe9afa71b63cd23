"""Azure's virtual machines and resource groups, through the official async management clients."""

import re
from collections.abc import Collection
from typing import Any

from azure.core.exceptions import HttpResponseError
from azure.identity.aio import DefaultAzureCredential
from azure.mgmt.compute.aio import ComputeManagementClient
from azure.mgmt.core.polling.async_arm_polling import AsyncARMPolling
from azure.mgmt.resource.resources.aio import ResourceManagementClient

from app.cache.records.nodes import Node
from app.cloud.azure_replies import every_page, found, says_gone, translated
from app.cloud.config import CloudConfig
from app.cloud.interface import Asset, AssetKind, Cloud, CloudError, MachineState
from app.common.clock import Clock
from app.common.tasks import for_each

DELETES_WITHIN = 3600.0

_MACHINE = re.compile(
    r"/subscriptions/(?P<subscription>[^/]+)/resourcegroups/(?P<group>[^/]+)/providers/microsoft\.compute"
    # Only a uniform scale set's members, which are numbered, can be read under their scale set.
    r"(?:/virtualmachinescalesets/(?P<scale_set>[^/]+)(?=/virtualmachines/[0-9]+$))?"
    r"/virtualmachines/(?P<name>[^/]+)"
)


class Azure(Cloud):
    def __init__(
        self,
        config: CloudConfig,
        clock: Clock | None = None,
        credential: Any = None,
        poll_every: float = 5,  # unless Azure sends Retry-After
        **options: Any,  # for the SDK's clients
    ) -> None:
        self._clock = clock or Clock()
        self._poll_every = poll_every
        self._config = config
        self._subscription = (config.subscription_id or "").lower()
        self._credential = credential or DefaultAzureCredential()
        options |= {
            "connection_timeout": 5,
            "read_timeout": config.request_timeout,
            "retry_total": config.retries,
        }
        if config.endpoint:
            endpoint = config.endpoint.rstrip("/")
            options |= {"base_url": endpoint, "credential_scopes": [f"{endpoint}/.default"]}
        self._compute = ComputeManagementClient(self._credential, self._subscription, **options)
        self._resources = ResourceManagementClient(self._credential, self._subscription, **options)

    async def close(self) -> None:
        for each in (self._compute, self._resources, self._credential):
            await each.close()

    def machine_id(self, provider_id: str) -> str:
        path = provider_id.strip().lower().removeprefix("azure:")
        return "".join(f"/{segment}" for segment in path.split("/") if segment)

    def can_see(self, node: Node) -> bool | None:
        match = _MACHINE.fullmatch(self.machine_id(node.provider_id))
        return match is not None and match["subscription"] == self._subscription

    async def machine_states(self, machine_ids: Collection[str]) -> dict[str, MachineState]:
        states: dict[str, MachineState] = {}

        async def look_up(machine_id: str) -> None:
            states[machine_id] = "absent" if await self._get("Instance", machine_id) is None else "present"

        async with translated():
            await for_each(machine_ids, look_up, at_once=4)
        return states

    async def list_assets(self, kind: AssetKind) -> list[Asset]:
        async with translated():
            machines = await every_page(self._compute.virtual_machines.list_all)
            if kind == "Instance":
                return [self._as_machine(each) for each in machines if self._is_eligible(each)]
            scale_sets = await every_page(self._compute.virtual_machine_scale_sets.list_all)
            held = self._contents(machines, scale_sets)
            groups = await every_page(self._resources.resource_groups.list)
            return [self._as_group(each, held) for each in groups if self._is_eligible(each)]

    async def read(self, kind: AssetKind, asset_id: str) -> Asset | None:
        async with translated():
            entry = await self._get(kind, asset_id)
            if entry is None or not self._is_eligible(entry):
                return None
            if kind == "Instance":
                return self._as_machine(entry)
            machines = await every_page(self._compute.virtual_machines.list, entry.name)
            scale_sets = await every_page(self._compute.virtual_machine_scale_sets.list, entry.name)
            return self._as_group(entry, self._contents(machines, scale_sets))

    async def remove(self, asset: Asset) -> None:
        async with translated():
            try:
                async with self._clock.timeout(DELETES_WITHIN):
                    await self._delete(asset)
                    # The SDK reports success at once for a 202 that names nothing to poll.
                    while (entry := await self._get(asset.kind, asset.id)) is not None:
                        if not _is_going(entry):
                            raise CloudError("Azure ended the deletion, but it is still there")
                        await self._clock.sleep(self._poll_every)
            except TimeoutError:
                raise CloudError(f"Azure did not end the deletion in {DELETES_WITHIN:g} seconds") from None

    async def _delete(self, asset: Asset) -> None:
        # Only the polls are retried here. Another DELETE needs fresh evidence, so that is the reaper's to send.
        options: dict[str, Any] = {"retry_total": 0, "polling": AsyncARMPolling(self._poll_every)}
        try:
            if asset.kind == "Instance":
                group = _parts(asset.id)["group"]
                poller = await self._compute.virtual_machines.begin_delete(group, asset.name, **options)
            else:
                poller = await self._resources.resource_groups.begin_delete(asset.name, **options)
            await poller.result()
        except HttpResponseError as error:
            if not says_gone(error):
                raise

    async def _get(self, kind: AssetKind, asset_id: str) -> Any:
        if kind != "Instance":
            return await found(self._resources.resource_groups.get(asset_id.rpartition("/")[2]))
        group, scale_set, name = _parts(asset_id).group("group", "scale_set", "name")
        if scale_set:
            members = self._compute.virtual_machine_scale_set_vms
            return await found(members.get(group, scale_set, name), "NotFound")
        return await found(self._compute.virtual_machines.get(group, name))

    def _owner(self, entry: Any) -> str | None:
        return _tags(entry).get(self._config.tag.lower())

    def _is_eligible(self, entry: Any) -> bool:
        return self._owner(entry) == self._config.cluster_id and not _is_going(entry)

    def _as_machine(self, machine: Any) -> Asset:
        scale_set = _property(machine, "virtual_machine_scale_set", "id")
        names = machine.name, _property(machine, "os_profile", "computer_name")
        return Asset(
            "Instance",
            self.machine_id(machine.id),
            machine.name,
            _tags(machine),
            _property(machine, "time_created"),
            managed_by=(scale_set or machine.managed_by or "").rpartition("/")[2],
            aliases=frozenset(name.lower() for name in names if name),
            knows_addresses=False,  # they are on its network interfaces, behind another API
            foreign=self._owner(machine) not in (None, self._config.cluster_id),
        )

    def _contents(self, machines: list[Any], scale_sets: list[Any]) -> list[Asset]:
        """A scale set stands for its members, because a uniform one's are not among the listed machines."""
        return [self._as_machine(each) for each in machines] + [
            Asset("Instance", self.machine_id(each.id), each.name, _tags(each), managed_by=each.name)
            for each in scale_sets
        ]

    def _as_group(self, group: Any, machines: list[Asset]) -> Asset:
        group_id = self.machine_id(group.id)
        inside = tuple(machine for machine in machines if machine.id.startswith(f"{group_id}/"))
        manager = next(filter(None, (each.managed_by for each in (group, *inside))), "")
        return Asset("ResourceGroup", group_id, group.name, _tags(group), managed_by=manager, machines=inside)


def _parts(machine_id: str) -> re.Match[str]:
    if not (match := _MACHINE.fullmatch(machine_id)):
        raise CloudError(f"{machine_id} is not the id of a virtual machine")
    return match


def _tags(entry: Any) -> dict[str, str]:
    """Azure ignores case in a tag's name, and not in its value."""
    return {name.lower(): value for name, value in (entry.tags or {}).items()}


def _property(entry: Any, *path: str) -> Any:
    for step in ("properties", *path):
        if (entry := getattr(entry, step)) is None:
            break
    return entry


def _is_going(entry: Any) -> bool:
    return str(_property(entry, "provisioning_state")).lower() == "deleting"
