"""Azure's virtual machines and resource groups, through the official async management clients."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Collection
from typing import Any

from azure.core.exceptions import HttpResponseError
from azure.identity.aio import DefaultAzureCredential
from azure.mgmt.compute.aio import ComputeManagementClient
from azure.mgmt.resource.resources.aio import ResourceManagementClient

from app.cache.nodes import Node
from app.cloud.config import CloudConfig
from app.cloud.interface import Asset, AssetKind, Cloud, CloudError, MachineState
from app.common.tasks import for_each

_MACHINE = re.compile(
    "/subscriptions/(?P<subscription>[^/]+)/resourcegroups/(?P<group>[^/]+)/providers/microsoft.compute"
    "(?:/virtualmachinescalesets/(?P<scale_set>[^/]+))?/virtualmachines/(?P<name>[^/]+)"
)
# A 404 for the subscription, or from some proxy, says nothing about a machine.
_GONE = {"ResourceNotFound", "ResourceGroupNotFound", "ParentResourceNotFound", "NotFound"}
_DELETES_WITHIN = 3600.0


class Azure(Cloud):
    def __init__(self, config: CloudConfig) -> None:
        self._config = config
        self._subscription = (config.subscription_id or "").lower()
        self._credential = DefaultAzureCredential()
        options: dict[str, Any] = {
            "connection_timeout": 5,
            "read_timeout": 20,
            "retry_total": 3,
            "polling_interval": 5,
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
            states[machine_id] = "absent" if await self._machine(machine_id) is None else "present"

        await for_each(machine_ids, look_up, at_once=4)
        return states

    async def list_assets(self, kind: AssetKind) -> list[Asset]:
        async with _translated():
            machines = [each async for each in self._compute.virtual_machines.list_all()]
            if kind == "Instance":
                return [
                    asset
                    for each in machines
                    if _is_settled(each) and not (asset := self._as_machine(each)).foreign
                ]
            groups = [each async for each in self._resources.resource_groups.list()]
            held = [self._as_machine(each) for each in machines]
            return [
                self._as_group(each, held) for each in groups if self._is_ours(each) and _is_settled(each)
            ]

    async def read(self, kind: AssetKind, asset_id: str) -> Asset | None:
        async with _translated():
            if kind == "Instance":
                machine = await self._machine(asset_id)
                return (
                    self._as_machine(machine)
                    if machine and self._is_ours(machine) and _is_settled(machine)
                    else None
                )
            name = asset_id.rpartition("/")[2]
            group = await _unless_gone(self._resources.resource_groups.get(name))
            if group is None or not self._is_ours(group) or not _is_settled(group):
                return None
            return self._as_group(
                group, [self._as_machine(each) async for each in self._compute.virtual_machines.list(name)]
            )

    async def remove(self, asset: Asset) -> None:
        async with _translated(), asyncio.timeout(_DELETES_WITHIN):
            if match := _MACHINE.fullmatch(asset.id):
                poller = await self._compute.virtual_machines.begin_delete(match["group"], match["name"])
            else:
                poller = await self._resources.resource_groups.begin_delete(asset.name)
            await poller.result()

    async def _machine(self, machine_id: str) -> Any:
        if not (match := _MACHINE.fullmatch(machine_id)):
            raise CloudError(f"{machine_id} is not the id of a virtual machine")
        async with _translated():
            if match["scale_set"]:
                members = self._compute.virtual_machine_scale_set_vms
                return await _unless_gone(members.get(match["group"], match["scale_set"], match["name"]))
            return await _unless_gone(self._compute.virtual_machines.get(match["group"], match["name"]))

    def _is_ours(self, entry: Any) -> bool:
        return _tags(entry).get(self._config.tag.lower()) == self._config.cluster_id

    def _as_machine(self, machine: Any) -> Asset:
        properties = machine.properties
        scale_set = properties and properties.virtual_machine_scale_set
        computer_name = properties and properties.os_profile and properties.os_profile.computer_name
        return Asset(
            "Instance",
            self.machine_id(machine.id),
            machine.name,
            _tags(machine),
            properties and properties.time_created,
            managed_by=scale_set.id.rpartition("/")[2] if scale_set else machine.managed_by or "",
            aliases=frozenset(name.lower() for name in (machine.name, computer_name) if name),
            knows_addresses=False,  # they are on its network interfaces, behind another API
            foreign=not self._is_ours(machine),
        )

    def _as_group(self, group: Any, machines: list[Asset]) -> Asset:
        group_id = self.machine_id(group.id)
        inside = tuple(machine for machine in machines if machine.id.startswith(f"{group_id}/"))
        return Asset(
            "ResourceGroup",
            group_id,
            group.name,
            _tags(group),
            managed_by=group.managed_by or "",
            machines=inside,
        )


def _tags(entry: Any) -> dict[str, str]:
    """Azure ignores case in a tag's name, and not in its value."""
    return {name.lower(): value for name, value in (entry.tags or {}).items()}


def _is_settled(entry: Any) -> bool:
    return not (entry.properties and entry.properties.provisioning_state == "Deleting")


async def _unless_gone(request: Awaitable[Any]) -> Any:
    try:
        return await request
    except HttpResponseError as error:
        if error.status_code == 404 and error.error and error.error.code in _GONE:
            return None
        raise


@contextlib.asynccontextmanager
async def _translated() -> AsyncIterator[None]:
    try:
        yield
    except CloudError:
        raise
    except HttpResponseError as error:
        raise CloudError(
            f"Azure answered {error.status_code}: {' '.join(str(error.message).split())[:300]}"
        ) from error
    except Exception as error:  # the SDK's parser, credential chain and transport each have their own
        raise CloudError(
            f"Azure gave no usable answer: {type(error).__name__}: {str(error)[:300]}"
        ) from error
