"""EC2 and ECS, through aiobotocore."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from typing import Any

from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore.exceptions import ClientError

from app.cache.records.nodes import Node
from app.cloud import aws_assets
from app.cloud.config import CloudConfig
from app.cloud.interface import Asset, AssetKind, Cloud, CloudError, MachineState
from app.common.tasks import Backoff

_PROVIDER_ID = re.compile(r"(?:aws:///([-a-z0-9]*)/)?i-[0-9a-f]{8,17}")
_MOST_FILTER_VALUES = 200
_GONE_WITHIN = {"Instance": 600, "Route": 60}
_PAGING = {"PageSize": 100}  # the most that DescribeRouteTables takes


class Aws(Cloud):
    def __init__(self, config: CloudConfig) -> None:
        self._config = config
        self._settings = AioConfig(
            connect_timeout=5,
            read_timeout=config.request_timeout,
            retries={"mode": "standard", "total_max_attempts": config.retries + 1},
        )
        self._clients: dict[str, Any] = {}
        self._opening = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()

    async def close(self) -> None:
        await self._stack.aclose()

    def machine_id(self, provider_id: str) -> str:
        return provider_id.strip().rstrip("/").rpartition("/")[2].lower()

    def can_see(self, node: Node) -> bool | None:
        if not (match := _PROVIDER_ID.fullmatch(node.provider_id.lower())):
            return False
        labelled = (node.labels.get(f"topology.kubernetes.io/{level}") for level in ("region", "zone"))
        place = match[1] or next(filter(None, labelled), None)
        # us-east-1a and us-east-1-bos-1a are in us-east-1, and us-east-12a would not be.
        return bool(re.fullmatch(rf"{re.escape(self._config.region or '')}(\D.*)?", place)) if place else None

    async def machine_states(self, machine_ids: Collection[str]) -> dict[str, MachineState]:
        states: dict[str, MachineState] = dict.fromkeys(machine_ids, "absent")
        ids = list(states)
        for start in range(0, len(ids), _MOST_FILTER_VALUES):
            # By filter: with InstanceIds, one unknown id fails the whole call.
            for instance in await self._instances({"instance-id": ids[start : start + _MOST_FILTER_VALUES]}):
                states[instance["InstanceId"]] = (
                    "terminated" if instance["State"]["Name"] == "terminated" else "present"
                )
        return states

    async def list_assets(self, kind: AssetKind) -> list[Asset]:
        if kind == "TaskDefinition":
            # ListTaskDefinitions' familyPrefix takes a whole family's name, not a prefix.
            return await self._task_definitions()
        return await self._tagged(kind, None)

    async def read(self, kind: AssetKind, asset_id: str) -> Asset | None:
        if kind == "TaskDefinition":
            return await self._task_definition(asset_id)
        found = await self._tagged(kind, asset_id.partition(" ")[0])
        return next((asset for asset in found if asset.id == asset_id), None)

    async def remove(self, asset: Asset) -> None:
        async with self._client("ecs" if asset.kind == "TaskDefinition" else "ec2") as client:
            if asset.kind == "TaskDefinition":
                answer = await client.deregister_task_definition(taskDefinition=asset.id)
                _require(answer, "taskDefinition")
            elif asset.kind == "Route":
                try:
                    await client.delete_route(**aws_assets.route_arguments(asset.id))
                except ClientError as error:
                    # A retry finds it missing if only the first answer was lost.
                    if error.response.get("Error", {}).get("Code") != "InvalidRoute.NotFound":
                        raise
            elif asset.kind == "DedicatedHost":
                answer = await client.release_hosts(HostIds=[asset.id])
                if asset.id not in answer.get("Successful", ()):  # a refusal comes inside a 200
                    errors = [entry.get("Error", {}) for entry in answer.get("Unsuccessful", ())]
                    raise CloudError(
                        "; ".join(f"{e.get('Code')}: {e.get('Message')}" for e in errors) or "not released"
                    )
            else:
                _require(await client.terminate_instances(InstanceIds=[asset.id]), "TerminatingInstances")
        if asset.kind in _GONE_WITHIN:
            await self._until_gone(asset)

    async def _until_gone(self, asset: Asset) -> None:
        """Termination takes a while, and DeleteRoute's answer has no content that would confirm it."""
        backoff, patience = Backoff(1, 15), _GONE_WITHIN[asset.kind]
        try:
            async with asyncio.timeout(patience):
                while True:
                    with contextlib.suppress(CloudError):
                        if not await self._exists(asset):
                            return
                    await backoff.wait()
        except TimeoutError:
            raise CloudError(f"EC2 accepted the request, and has not finished in {patience} s") from None

    async def _exists(self, asset: Asset) -> bool:
        if asset.kind == "Instance":
            return (await self.machine_states([asset.id]))[asset.id] == "present"
        return await self.read(asset.kind, asset.id) is not None

    async def _tagged(self, kind: AssetKind, only: str | None) -> list[Asset]:
        config = self._config
        filters = {f"tag:{config.tag}": [config.cluster_id]}
        if config.vpc_id:
            filters["vpc-id"] = [config.vpc_id]
        if kind == "Instance":
            instances = await self._instances(filters | ({"instance-id": [only]} if only else {}))
            found = aws_assets.instances(instances)
        elif kind == "Route":
            filters |= {"route-table-id": [only]} if only else {}
            tables = await self._pages("ec2", "describe_route_tables", "RouteTables", **_query(filters))
            found = aws_assets.routes(tables)
        else:
            by_key = [{"Name": "tag-key", "Values": [config.tag]}]  # hosts have no filter for a tag's value
            found = aws_assets.hosts(await self._pages("ec2", "describe_hosts", "Hosts", Filter=by_key))
        return [asset for asset in found if asset.tags.get(config.tag) == config.cluster_id]

    async def _instances(self, filters: dict[str, list[str]]) -> list[Any]:
        query = _query(filters)
        async with self._client("ec2") as client:
            # An account can hide the instances that AWS manages, and those would then look absent.
            request = client.meta.service_model.operation_model("DescribeInstances").input_shape
            if "IncludeManagedResources" in request.members:
                query["IncludeManagedResources"] = True
            reservations = await self._pages("ec2", "describe_instances", "Reservations", **query)
            return [instance for reservation in reservations for instance in reservation["Instances"]]

    async def _task_definitions(self, **query: str) -> list[Asset]:
        arns = await self._pages(
            "ecs", "list_task_definitions", "taskDefinitionArns", status="ACTIVE", **query
        )
        return aws_assets.task_definitions(arns)

    async def _task_definition(self, arn: str) -> Asset | None:
        revisions = await self._task_definitions(familyPrefix=aws_assets.family_of(arn))
        if (asset := next((each for each in revisions if each.id == arn), None)) is None:
            return None
        async with self._client("ecs") as client:
            answer = await client.describe_task_definition(taskDefinition=arn, include=["TAGS"])
            _require(answer, "taskDefinition")
        if answer["taskDefinition"].get("status") != "ACTIVE":  # the list lags behind a deregistration
            return None
        tags = {tag["key"]: tag.get("value", "") for tag in answer.get("tags", ())}
        return replace(
            asset, tags=tags, created_at=answer["taskDefinition"].get("registeredAt"), partial=False
        )

    async def _pages(self, service: str, operation: str, key: str, **query: Any) -> list[Any]:
        async with self._client(service) as client:
            # A page without the key is no empty page: some other server's 200 parses to that.
            return [
                entry
                async for page in client.get_paginator(operation).paginate(**query, PaginationConfig=_PAGING)
                for entry in page[key]
            ]

    @contextlib.asynccontextmanager
    async def _client(self, service: str) -> AsyncIterator[Any]:
        try:
            async with self._opening:
                if service not in self._clients:
                    region, endpoint = self._config.region, self._config.endpoint
                    session = get_session()
                    # A client that is made without credentials never looks for them again.
                    if await session.get_credentials() is None:
                        raise CloudError("the AWS SDK found no credentials")
                    opening = session.create_client(
                        service, region, endpoint_url=endpoint, config=self._settings
                    )
                    self._clients[service] = await self._stack.enter_async_context(opening)
            yield self._clients[service]
        except ClientError as error:
            raise CloudError(
                f"AWS answered {error.response.get('ResponseMetadata', {}).get('HTTPStatusCode')}: {error!s:.300}"
            ) from error
        except CloudError:
            raise
        except Exception as error:  # the SDK's parser, credential chain and transport each have their own
            raise CloudError(f"AWS gave no usable answer: {type(error).__name__}: {error!s:.300}") from error


def _query(filters: dict[str, list[str]]) -> dict[str, Any]:
    return {"Filters": [{"Name": name, "Values": values} for name, values in filters.items()]}


def _require(answer: dict[str, Any], key: str) -> None:
    if not answer.get(key):
        raise CloudError(f"AWS gave no usable answer: it has no {key}")
