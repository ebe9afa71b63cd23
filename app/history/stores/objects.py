"""Batches in S3, Google Cloud Storage, Azure Blob Storage or a folder. Only the extra `archive` can import this."""

import contextlib
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import from_url

from app.common.problems import StartupError
from app.history.config import HistoryConfig
from app.history.models import StoreFailed
from app.history.stores.base import BatchStore, Listed, Missing, Name, Shelf
from app.history.stores.keys import Keys


class ObjectStore(BatchStore):
    def __init__(self, config: HistoryConfig) -> None:
        self._address = config.store
        self._keys = Keys(config.key_env)
        options: dict[str, Any] = {"mkdir": True}
        if not config.store.startswith("file:"):
            given = {"endpoint": config.endpoint, "region": config.region}
            options = {
                "config": {name: value for name, value in given.items() if value},
                "client_options": {"timeout": "30s", "allow_http": str(config.endpoint).startswith("http:")},
                # Its own default is three minutes, in which a reaper would not say why it waits.
                "retry_config": {"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
            }
        try:
            self._store = from_url(config.store, **options)
        except (BaseError, OSError, ValueError) as error:
            raise StartupError(f"history.store: cannot use {config.store}: {_cause(error)}") from error

    async def list(self, shelf: Shelf | None = None) -> dict[Name, Listed]:
        found = {}
        with self._asking("list"):
            async for some in self._store.list(shelf, chunk_size=1000):
                for each in some:
                    if (name := Name.parse(each["path"].partition("/")[2])) and each["path"] == _path(name):
                        found[name] = Listed(each["size"], each["e_tag"] or str(each["last_modified"]))
        return found

    async def read(self, name: Name) -> bytes:
        with self._asking("read from"):
            try:
                sealed = await (await self._store.get_async(_path(name))).bytes_async()
            except FileNotFoundError:
                raise Missing from None
        return self._keys.decrypt(str(name), memoryview(sealed))

    async def write(self, name: Name, data: bytes, *, exists: bool) -> None:
        with self._asking("write to"):
            await self._store.put_async(_path(name), self._keys.encrypt(str(name), data), use_multipart=False)

    async def delete(self, name: Name) -> None:
        with self._asking("delete from"), contextlib.suppress(FileNotFoundError):
            await self._store.delete_async(_path(name))

    @contextlib.contextmanager
    def _asking(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise StoreFailed(f"Caretaker cannot {verb} {self._address}: {_cause(error)}") from error


def _path(name: Name) -> str:
    return f"{name.shelf}/{name}"


def _cause(error: Exception) -> str:
    """Without the library's dump, the query, which may hold a token, and timings, which would make each one news."""
    text = " ".join(str(error).partition("\n\nDebug source")[0].split())
    return re.sub(r"(?<=\w)\?\S+| in [\d.]+\w?s\b", "", text)[:400]
