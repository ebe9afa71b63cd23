"""Which candidates something refers to. Only the candidates' names are held, never the referrers."""

import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import repeat
from typing import NamedTuple

from app.cache.records.base import Record
from app.cache.records.storage import Claim

CONFIG_MAPS, SECRETS, CLAIMS = KINDS = ("configmaps", "secrets", "persistentvolumeclaims")
BY_KIND = {"ConfigMap": CONFIG_MAPS, "Secret": SECRETS, "PersistentVolumeClaim": CLAIMS}
ANYWHERE = ""  # the namespace of a cluster-scoped referrer

_APP_LABELS = ("app.kubernetes.io/instance", "app.kubernetes.io/part-of", "app.kubernetes.io/name", "release")
_IN_A_NAME = f"{string.ascii_letters}{string.digits}.-".encode()
_ALL_ELSE_TO_SPACES = bytes(byte if byte in _IN_A_NAME else ord(" ") for byte in range(256))
_JSON_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|[nrtbf])")


def words_of(text: bytes) -> set[bytes]:
    """The parts that could be names: `--cert=web/tls-1` has `cert`, `web` and `tls-1`."""
    if b"\\" in text:
        text = _JSON_ESCAPE.sub(b" ", text)
    return set(map(bytes.strip, text.translate(_ALL_ELSE_TO_SPACES).split(), repeat(b".-")))


class Referrer(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str
    is_workload: bool = False


class References:
    def __init__(self) -> None:
        self.searched: set[str] = set()  # the candidates' UIDs
        self.written_at: dict[str, datetime] = {}  # by UID, when its data last changed
        self.annotation_keys: dict[str, tuple[str, ...]] = {}  # by UID: the cache holds few of a Secret's
        self._kept: dict[str, Referrer | str] = {}
        # The candidates yet to be found. A name is taken out when it is, so that none costs time twice.
        self._names: dict[str, dict[str, dict[bytes, list[str]]]] = {kind: {} for kind in KINDS}
        self._namespaces: set[bytes] = set()
        self._by_label: dict[bytes, list[str]] = defaultdict(list)
        self._by_app: dict[tuple[str, str, str, str], list[str]] = defaultdict(list)
        self._by_volume: dict[str, list[str]] = defaultdict(list)
        self._by_stem: dict[tuple[str, str], list[str]] = defaultdict(list)

    def look_for(self, kind: str, record: Record) -> None:
        uid = record.uid
        self.searched.add(uid)
        self._namespaces.add(record.namespace.encode())
        for place in (record.namespace, ANYWHERE):
            self._names[kind].setdefault(place, {}).setdefault(record.name.encode(), []).append(uid)
            for key in record.labels.keys() & _APP_LABELS:
                self._by_app[kind, place, key, record.labels[key]].append(uid)
        for key in record.labels if kind != CLAIMS else ():
            self._by_label[key.encode()].append(uid)
        if isinstance(record, Claim):
            self._by_volume[record.volume].append(uid)
            stem, _, ordinal = record.name.rpartition("-")
            if ordinal.isdecimal():
                self._by_stem[record.namespace, stem].append(uid)

    def why_kept(self, record: Record) -> str | None:
        """It names only a workload of the object's namespace, since the reader may have no right to know more."""
        by = self._kept.get(record.uid)
        if not isinstance(by, Referrer):
            return by
        if by.is_workload and by.namespace == record.namespace:
            return f"the {by.kind} {by.name} refers to it"
        return "something refers to it"

    # What follows is for the referrers.

    def keep(self, uid: str, why: Referrer | str) -> None:
        if uid in self.searched:
            self._kept.setdefault(uid, why)

    def name(self, by: Referrer, kind: str, name: str, namespace: str = "") -> None:
        """A field that is known to name an object of this kind."""
        if names := self._names[kind].get(namespace or by.namespace):
            self._keep_all(by, names.pop(name.encode(), ()))

    def mention(
        self, by: Referrer, words: set[bytes], kinds: Collection[str] = KINDS, *, across: bool = True
    ) -> None:
        """Words that may be names. They reach into another namespace if its name is among them."""
        others = map(bytes.decode, words & self._namespaces) if across and by.namespace else ()
        for place in (by.namespace, *others):
            for kind in kinds:
                if names := self._names[kind].get(place):
                    for word in names.keys() & words:
                        if names[word] != [by.uid]:  # its own text does not keep an object
                            self._keep_all(by, names.pop(word))

    def pattern(self, by: Referrer, kind: str, glob: str, namespace: str) -> None:
        names = self._names[kind].get(namespace, {})
        for name in [name for name in names if fnmatchcase(name.decode(), glob)]:
            self._keep_all(by, names.pop(name))

    def labels(self, by: Referrer, keys: set[bytes]) -> None:
        """The keys of labels by which a program may find objects, in any namespace."""
        for key in self._by_label.keys() & keys:
            self._keep_all(by, self._by_label.pop(key))

    def same_app(self, by: Referrer, kind: str, labels: Mapping[str, str]) -> None:
        for key in labels.keys() & _APP_LABELS:
            self._keep_all(by, self._by_app.pop((kind, by.namespace, key, labels[key]), ()))

    def numbered_claims(self, by: Referrer, stem: str) -> None:
        self._keep_all(by, self._by_stem.pop((by.namespace, stem), ()))

    def volume(self, by: Referrer, name: str) -> None:
        self._keep_all(by, self._by_volume.pop(name, ()))

    def _keep_all(self, by: Referrer, uids: Iterable[str]) -> None:
        for uid in uids:
            self._kept.setdefault(uid, by)
