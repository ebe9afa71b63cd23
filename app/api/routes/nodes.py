"""Nodes and their cordons."""

from typing import Annotated

from fastapi import Body, Path, Request

from app.api.access import caller, guarded_router, needs, refuse_if_read_only
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, Page, cut
from app.api.services import services
from app.common.models import Name
from app.drain.models import CordonRequest, NodeView
from app.kube.selectors import SelectorText

router = guarded_router("Nodes")

NodeName = Annotated[Name, Path(openapi_examples={"demo": {"value": "worker-2"}})]


@router.get("/nodes", **needs("list", "nodes"))
async def list_nodes(
    request: Request,
    selector: SelectorText | None = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Page[NodeView]:
    drains = services(request).drains
    page, after = cut(await drains.nodes(selector), lambda node: node.name, limit, cursor)
    return Page(items=drains.describe(page), next=after)


@router.get("/nodes/{name}", **needs("get", "nodes", errors=(404,)))
async def get_node(request: Request, name: NodeName) -> NodeView:
    return await services(request).drains.node(name)


@router.post("/nodes/{name}/cordon", **needs("update", "nodes", errors=(404,)))
async def cordon_node(
    request: Request,
    name: NodeName,
    body: Annotated[CordonRequest | None, Body(examples=[{"reason": "disk errors"}])] = None,
) -> NodeView:
    """Someone else's cordon is left as it is. A drain's becomes yours, so that no cancel lifts it."""
    refuse_if_read_only(request)
    return await services(request).drains.cordon(name, caller(request).name, body.reason if body else None)


@router.post("/nodes/{name}/uncordon", **needs("update", "nodes", errors=(404, 409)))
async def uncordon_node(request: Request, name: NodeName) -> NodeView:
    """Answers 409 while a drain holds the node."""
    refuse_if_read_only(request)
    await services(request).drains.holds.require_current()
    return await services(request).drains.uncordon(name, caller(request).name)
