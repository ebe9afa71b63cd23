"""OpenAPI links: which routes an answer leads to, and where in it their parameters are."""

import re
from typing import Any

_PARAMETER = re.compile(r"{(\w+)}")
_ITEM = re.compile(r"(/v1/[\w-]+)/{\w+}")
_APP = "/v1/tenants/{tenant}/apps/{id}"


def add_links(paths: dict[str, Any]) -> None:
    """A list leads to its first item. An item, read or just started, leads to each route under its path."""
    collections = {item: found[1] for item in paths if (found := _ITEM.fullmatch(item))} | {_APP: "/v1/apps"}
    for item, collection in collections.items():
        read = paths[item]["get"]
        _link(paths[collection]["get"], item, read, "/items/0")
        for path in paths:
            if f"{path}/".startswith(f"{item}/"):
                for target in paths[path].values():
                    if start := paths[collection].get("post"):
                        _link(start, path, target)
                    if target is not read:
                        _link(read, path, target)
                    if "202" in target["responses"]:  # it starts another of the same kind
                        _link(target, item, read)
    for path in ("/v1/tenants/{tenant}/resources", "/v1/tenants/{tenant}/pod-events"):
        _link(paths[_APP]["get"], path, paths[path]["get"])


def _link(source: dict[str, Any], path: str, target: dict[str, Any], within: str = "") -> None:
    places = {name: f"{within}/{name}" for name in _PARAMETER.findall(path)}
    if "/{id}/nodes/{name}" in path:
        places["name"] = "/nodes/0/name"
    answer = next(answer for status, answer in source["responses"].items() if status.startswith("2"))
    answer.setdefault("links", {})[target["operationId"]] = {
        "operationId": target["operationId"],
        "parameters": {f"path.{name}": f"$response.body#{place}" for name, place in places.items()},
    }
