"""What any object may refer by: its annotations and its owners."""

from typing import ClassVar

from app.cache.records.base import Wire
from app.cleanup.references.index import ANYWHERE, KINDS, References, Referrer, words_of
from app.kube.resources import GROUP, NAMESPACES, Resource

# These repeat the object itself, or are ours.
_SILENT_ANNOTATIONS = ("kubectl.kubernetes.io/last-applied-configuration", f"{GROUP}/")


class _Owner(Wire, frozen=True):
    uid: str = ""


class Metadata(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    annotations: dict[str, str] | None = None
    owner_references: tuple[_Owner, ...] = ()

    def notes(self) -> list[str]:
        if not (notes := self.annotations):
            return []
        return [value for key, value in notes.items() if not key.startswith(_SILENT_ANNOTATIONS)]


class Annotated(Wire, frozen=True):
    """An object of which only the metadata is read."""

    reaches: ClassVar[tuple[str, ...]] = KINDS  # the kinds that its text can name
    is_workload: ClassVar[bool] = False

    metadata: Metadata

    def referrer(self, resource: Resource) -> Referrer:
        meta = self.metadata
        namespace = meta.namespace or (meta.name if resource == NAMESPACES else ANYWHERE)
        return Referrer(resource.kind, namespace, meta.name, meta.uid, self.is_workload)

    def report(self, resource: Resource, found: References) -> None:
        by, texts = self.referrer(resource), self.metadata.notes()
        for owner in self.metadata.owner_references:  # it would be deleted with its owner
            found.keep(owner.uid, by)
        self.refer(by, found, texts)
        if texts:
            found.mention(by, words_of(" ".join(texts).encode()), self.reaches)

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        """Reports the fields that name an object, and adds to `texts` whatever else may hold a name."""
