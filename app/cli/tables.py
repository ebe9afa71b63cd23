"""The columns that `get` shows for each type."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from app.cli.errors import Json
from app.cli.output import span
from app.cli.reports import tally

Columns = dict[str, Callable[[Json], object]]


@dataclass(frozen=True)
class Table:
    plural: str
    key: str
    flags: set[str]  # those of `get` that apply
    columns: Columns
    wide: Columns

    def row(self, item: Json, columns: Columns, now: datetime) -> list[str]:
        return [_cell(column(item), now) for column in columns.values()]


def _cell(value: object, now: datetime) -> str:
    if isinstance(value, datetime):
        return span(value, now)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ",".join(value)
    return "<none>" if value in (None, "") else str(value)


def _field(*path: str) -> Callable[[Json], object]:
    def read(item: Json) -> object:
        for step in path[:-1]:
            item = item.get(step) or {}
        return item.get(path[-1])

    return read


def _age(key: str) -> Callable[[Json], object]:
    return lambda item: item[key] and datetime.fromisoformat(item[key])


def _counts(item: Json) -> list[str]:
    return [f"{outcome}={count}" for outcome, count in item["counts"].items() if count]


def _nodes(operation: Json) -> str:
    names = [node["name"] for node in operation["nodes"]]
    return ",".join(names[:3]) + (f",+{len(names) - 3}" if len(names) > 3 else "")


def _maintenance_state(item: Json) -> str:
    is_paused = not item["finishedAt"] and (item["pausedBy"] or item["request"].get("paused"))
    return "paused" if is_paused else str(item["state"])


def _standing(item: Json) -> str:
    return next((state for state in ("paused", "halted", "armed") if item.get(state)), "unarmed")


def _node_status(node: Json) -> str:
    return ("Ready" if node["ready"] else "NotReady") + (",SchedulingDisabled" if node["cordoned"] else "")


def _operations(plural: str, flags: set[str], own: Columns, wide: Columns) -> Table:
    first: Columns = {"NAME": _field("id"), "STATE": _field("state")}
    last: Columns = {"BY": _field("requestedBy"), "AGE": _age("createdAt")}
    return Table(
        plural,
        "id",
        {"watch", "state", *flags},
        first | own | last,
        wide | {"ERROR": _field("error", "title")},
    )


_ALL = (
    _operations(
        "drains",
        {"node"},
        {"NODES": _nodes, "PODS": lambda drain: tally(drain["progress"])},
        {
            "BLOCKERS": lambda drain: sorted({blocker["reason"] for blocker in drain["blockers"]}),
            "REASON": _field("request", "reason"),
        },
    ),
    _operations(
        "maintenances",
        {"node"},
        {
            "STATE": _maintenance_state,
            "DONE": lambda each: tally(each["progress"]),
            "ACTION": _field("request", "action"),
        },
        {"NODES": _nodes, "WAITING": _field("waitingFor")},
    ),
    _operations(
        "cleanups",
        {"namespace"},
        {"RULE": _field("rule", "type"), "PREVIEW": _field("dryRun"), "ITEMS": _counts},
        {"NAMESPACES": _field("rule", "namespaces"), "REAPER": _field("request", "reaper")},
    ),
    _operations(
        "restores",
        {"namespace"},
        {"PREVIEW": _field("dryRun"), "ITEMS": _counts},
        {"NAMESPACE": _field("namespace"), "WAITING": _field("waitingFor")},
    ),
    Table(
        "nodes",
        "name",
        {"watch", "selector"},
        {
            "NAME": _field("name"),
            "STATUS": _node_status,
            "PODS": _field("podCount"),
            "HELD-BY": lambda node: node.get("maintenance") or node["drain"],
        },
        {"CORDONED-BY": _field("cordonedBy"), "REASON": _field("cordonReason")},
    ),
    Table(
        "reapers",
        "name",
        {"watch", "namespace"},
        {
            "NAME": _field("name"),
            "RULE": _field("rule", "type"),
            "STATE": _standing,
            "ITEMS": _counts,
            "DELETED": _field("totals", "deleted"),
            "LAST-PASS": _age("lastPassAt"),
        },
        {
            "NAMESPACES": _field("rule", "namespaces"),
            "PAUSED-BY": _field("pausedBy"),
            "HALTED": _field("haltReason"),
        },
    ),
    Table(
        "triggers",
        "name",
        {"watch"},
        {
            "NAME": _field("name"),
            "STATE": _standing,
            "MATCHING": _field("matching"),
            "OUT": lambda trigger: f"{trigger['out']}/{trigger['maxNodes']}",
        },
        {"NODES": _nodes, "HALTED": _field("haltReason")},
    ),
    Table(
        "rules",
        "name",
        set(),
        {"NAME": _field("name"), "REQUIRED": _field("required"), "DESCRIPTION": _field("description")},
        {"OPTIONAL": _field("optional")},
    ),
)
TABLES = {table.plural: table for table in _ALL}
