"""AWS's answers, as assets."""

from collections.abc import Mapping
from typing import Any

from app.cloud.interface import Asset

_DESTINATIONS = ("DestinationCidrBlock", "DestinationIpv6CidrBlock", "DestinationPrefixListId")
_PROPAGATED = ("EnableVgwRoutePropagation", "Advertisement")


def _tags(entry: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in entry.get("Tags", ())}


def instances(entries: list[Any]) -> list[Asset]:
    return [
        _instance(entry) for entry in entries if entry["State"]["Name"] not in ("shutting-down", "terminated")
    ]


def _instance(entry: Mapping[str, Any]) -> Asset:
    tags = _tags(entry)
    aliases = [entry["InstanceId"], tags.get("Name"), entry.get("Ipv6Address")]
    aliases += [
        entry.get(key) for key in ("PrivateDnsName", "PublicDnsName", "PrivateIpAddress", "PublicIpAddress")
    ]
    aliases += [entry.get("PrivateDnsName", "").partition(".")[0]]
    for interface in entry.get("NetworkInterfaces", ()):
        aliases += [address.get("PrivateIpAddress") for address in interface.get("PrivateIpAddresses", ())]
        aliases += [address.get("Ipv6Address") for address in interface.get("Ipv6Addresses", ())]
    operator = entry.get("Operator", {})
    service = operator.get("Principal", "an AWS service") if operator.get("Managed") else ""
    return Asset(
        "Instance",
        entry["InstanceId"],
        entry["InstanceId"],
        tags,
        entry.get("LaunchTime"),  # the latest start, so one that was just restarted gets time to boot
        managed_by=tags.get("aws:autoscaling:groupName", service),
        aliases=frozenset(alias.lower() for alias in aliases if alias),
    )


def routes(tables: list[Any]) -> list[Asset]:
    found = []
    for table in tables:
        for route in table.get("Routes", ()):
            target = route.get("NetworkInterfaceId") or route.get("InstanceId")
            destination = next((route[key] for key in _DESTINATIONS if route.get(key)), None)
            # A NAT gateway's route can name an interface too, and is not ours to judge.
            ours = not route.get("NatGatewayId") and route.get("Origin") not in _PROPAGATED
            if target and destination and ours:
                name = f"{table['RouteTableId']} {destination}"
                works = route.get("State") != "blackhole"
                found.append(Asset("Route", f"{name} {target}", name, _tags(table), in_use=works))
    return found


def route_arguments(route_id: str) -> dict[str, str]:
    table, destination, _ = route_id.split(" ")
    key = _DESTINATIONS[2 if destination.startswith("pl-") else 1 if ":" in destination else 0]
    return {"RouteTableId": table, key: destination}


def hosts(entries: list[Any]) -> list[Asset]:
    return [
        Asset(
            "DedicatedHost",
            entry["HostId"],
            entry["HostId"],
            _tags(entry),
            entry.get("AllocationTime"),
            in_use=bool(entry.get("Instances")) or entry["State"] != "available",
            managed_by="a host resource group" if entry.get("MemberOfServiceLinkedResourceGroup") else "",
        )
        for entry in entries
        if not entry["State"].startswith("released")
    ]


def family_of(arn: str) -> str:
    return arn.rpartition("/")[2].rpartition(":")[0]


def task_definitions(arns: list[str]) -> list[Asset]:
    revisions = {arn: int(revision) for arn in arns if (revision := arn.rpartition(":")[2]).isdecimal()}
    newest = {family_of(arn): arn for arn in sorted(revisions, key=revisions.__getitem__)}
    return [
        Asset(
            "TaskDefinition", arn, arn.rpartition("/")[2], in_use=newest[family_of(arn)] == arn, partial=True
        )
        for arn in revisions
    ]
