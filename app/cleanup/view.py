"""The cached kinds that one rule may look at."""

from collections.abc import Callable, Mapping
from typing import Any, overload

from app.cache.graph import OwnerGraph
from app.cache.kinds import Kind, kind_of
from app.cache.records.base import R, Record
from app.cache.store import Store
from app.kube.discovery import Discovery, UnknownKind
from app.kube.resources import NAMESPACES

KindName = str | Kind[Record]  # as a person wrote it, or one that the code knows


class View:
    def __init__(
        self, stores: Mapping[KindName, Store[Any]], graph: OwnerGraph, app_id: Callable[[Record], str | None]
    ) -> None:
        self.app_id = app_id
        self._stores = stores
        self.graph = graph

    @overload
    def __getitem__(self, kind: Kind[R]) -> Store[R]: ...
    @overload
    def __getitem__(self, kind: str) -> Store[Record]: ...
    def __getitem__(self, kind: KindName) -> Store[Any]:
        return self._stores[kind]


async def resolve(name: KindName, discovery: Discovery) -> Kind[Record]:
    return kind_of(await discovery.resolve(name)) if isinstance(name, str) else name


async def resolve_target(name: KindName, discovery: Discovery) -> Kind[Record]:
    kind = await resolve(name, discovery)
    if not kind.resource.namespaced and kind.resource != NAMESPACES:
        raise UnknownKind(
            f"{kind.resource.name} are cluster-scoped, and a rule reaches only into its namespaces"
        )
    return kind
