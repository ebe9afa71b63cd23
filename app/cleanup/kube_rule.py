"""The base of every rule about Kubernetes objects. A rule has no I/O: it judges what a view shows."""

import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, field_validator

from app.cache.kinds import Kind
from app.cache.records.base import Record
from app.cleanup.guard import is_glob
from app.cleanup.kube_source import KubeSource
from app.cleanup.source import Observer, Rule, Source, Surroundings
from app.cleanup.verdicts import Verdict
from app.cleanup.view import KindName, View, resolve, resolve_target
from app.common.models import matching, schema_of
from app.kube.discovery import Discovery
from app.kube.resources import NAMESPACES
from app.kube.reviews import Right
from app.kube.selectors import SelectorText

_PATTERN = r"[-a-z0-9*?\[\]!]+"
_KIND = r"[A-Za-z][-A-Za-z0-9.]*"

NamespacePattern = Annotated[
    str, matching(_PATTERN, 63, "a namespace's name, or a glob such as ci-*"), schema_of(_PATTERN, 63)
]
KindText = Annotated[
    str,
    matching(_KIND, 317, "one kind, such as configmaps, deploy, Job or widgets.example.com"),
    schema_of(_KIND, 317),
]
KindList = Annotated[list[KindText], Field(min_length=1, max_length=50)]


class KubeRule(Rule):
    namespaces: list[NamespacePattern] = Field(min_length=1, max_length=100)
    """Names or globs. A glob never matches `kube-*` or Caretaker's own namespace."""
    selector: SelectorText | None = None

    @field_validator("selector")
    @classmethod
    def _is_not_blank(cls, selector: str | None) -> str | None:
        if selector is not None and not selector.strip():  # most likely a variable that was not set
            raise ValueError("an empty selector would select everything; if that is meant, leave it out")
        return selector

    @abstractmethod
    def targets(self) -> Sequence[KindName]:
        """The kinds that it deletes, in the order in which they go."""

    def evidence(self) -> Sequence[KindName]:
        """The other kinds that `judge` looks at."""
        return ()

    def concerns(self, record: Any) -> bool:
        """A quick test that spares the engine from judging, and waking for, what plainly stays."""
        return True

    @abstractmethod
    def judge(self, record: Any, view: View, now: datetime) -> Verdict: ...

    def stage(self, kind: Kind[Record]) -> int:
        """Objects of an earlier stage are removed before those of a later one."""
        return 0

    def implausible(self, orphaned: int, accounted_for: int, view: View) -> str | None:
        """For a rule that compares with a list: why its result looks like a fault in that list."""
        return None

    def source(self, view: View, surroundings: Surroundings, observer: Observer) -> KubeSource:
        return KubeSource(self, view, surroundings, observer)

    @contextlib.asynccontextmanager
    async def open(self, surroundings: Surroundings, observer: Observer) -> AsyncIterator[Source]:
        discovery = surroundings.discovery
        kinds = {name: await resolve_target(name, discovery) for name in self.targets()}
        kinds |= {name: await resolve(name, discovery) for name in self.evidence()}
        with contextlib.ExitStack() as stack:
            own = surroundings.own_namespace
            stores = {
                name: stack.enter_context(surroundings.cache.hold(k.within(own))) for name, k in kinds.items()
            }
            view = View(stores, surroundings.app_id)
            source = self.source(view, surroundings, observer)
            stack.enter_context(source.held)
            for store in view.stores:
                source.listen_to(store)
            yield source

    def verbs(self) -> Sequence[str]:
        return ("delete",)

    def places(self) -> list[str]:
        """Where a caller needs rights. A glob covers namespaces yet to be made, so it needs them everywhere."""
        return [""] if any(map(is_glob, self.namespaces)) else self.namespaces

    async def rights(self, discovery: Discovery) -> list[Right]:
        for name in self.evidence():
            await resolve(name, discovery)
        resources = [(await resolve_target(name, discovery)).resource for name in self.targets()]
        return [
            Right(
                verb,
                resource.group,
                resource.plural,
                namespace=place,
                name=place if resource == NAMESPACES else "",
            )
            for resource in resources
            for place in self.places()
            for verb in self.verbs()
        ]
