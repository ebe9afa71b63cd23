"""Finding the cluster, and keeping its credentials current."""

import asyncio
import os
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from app.common.problems import StartupError
from app.common.times import seconds_until
from app.kube.errors import Unreachable
from app.kube.library import Configuration, load_incluster_config, load_kube_config
from app.settings import is_loopback

log = structlog.get_logger()

REREAD_AFTER = 60.0  # token files and client certificates rotate without notice
RETRY_AFTER = 1.0
PLUGIN_TIMEOUT = 30.0


class Credentials:
    """The client library reads credentials once. This reads them again when they expire or are refused."""

    def __init__(self, kubeconfig: str | None, strict_tls: bool) -> None:
        self._kubeconfig = kubeconfig
        self._strict_tls = strict_tls
        self._lock = asyncio.Lock()
        self._loaded_at = self._reload_at = 0.0
        self._context: str | None = None
        self._configuration = Configuration()
        self.server = ""

    @classmethod
    async def find(cls, kubeconfig: Path | None, strict_tls: bool = True) -> "Credentials":
        chosen = str(kubeconfig or os.environ.get("KUBECONFIG", "")) or None
        if chosen is None and "KUBERNETES_SERVICE_HOST" not in os.environ:
            chosen = str(Path.home() / ".kube" / "config")
        credentials = cls(chosen, strict_tls)
        try:
            await credentials.current()
        except Unreachable as error:
            raise StartupError(f"{error}. Set KUBECONFIG to a kubeconfig file for the cluster.") from error
        return credentials

    @property
    def source(self) -> str:
        return self._kubeconfig or "the pod's service account"

    @property
    def is_nearby(self) -> bool:
        return self._kubeconfig is None or is_loopback(urlsplit(self.server).hostname or "")

    async def current(self) -> Configuration:
        # While one caller waits for a slow plugin, the others go on with what there is.
        if time.monotonic() >= self._reload_at and not self._lock.locked():
            try:
                await self._reload()
            except Unreachable as error:
                if not self.server:
                    raise
                # Reloading begins early, so the old ones may still be good. If not, a 401 says so.
                log.warning("keeping the credentials in use", why=str(error))
        return self._configuration

    async def renew(self, refused: Configuration) -> bool:
        """After a 401, say whether there is something newer to try."""
        async with self._lock:
            due = self._configuration is refused and time.monotonic() - self._loaded_at > RETRY_AFTER
        if due:
            await self._reload()
        return self._configuration is not refused

    async def _reload(self) -> None:
        async with self._lock:
            try:
                async with asyncio.timeout(PLUGIN_TIMEOUT):
                    lifetime = await self._load()
            except Exception as error:  # the library and exec plugins raise all sorts
                self._reload_at = time.monotonic() + RETRY_AFTER
                raise Unreachable(f"cannot load credentials from {self.source}: {error}") from error
            finally:
                self._loaded_at = time.monotonic()
            self._reload_at = self._loaded_at + lifetime

    async def _load(self) -> float:
        configuration = Configuration()
        configuration.disable_strict_ssl_verification = not self._strict_tls
        lifetime = REREAD_AFTER
        if self._kubeconfig is None:
            load_incluster_config(configuration, try_refresh_token=False)
        else:
            # The context is pinned: `kubectl config use-context` must not move us to another cluster.
            loader = await load_kube_config(
                self._kubeconfig, self._context, configuration, persist_config=False
            )
            self._context = (loader.current_context or {})["name"]
            if expiry := getattr(loader, "exec_plugin_expiry", None):
                lifetime = max(RETRY_AFTER, seconds_until(expiry) * 0.8)
        # The library only logs a plugin's failure, and would go on as an anonymous user.
        identified = configuration.api_key.get("BearerToken") or configuration.cert_file
        if not identified and (configuration.host or "").startswith("https:"):
            raise ValueError("it gave no token and no client certificate; if it names a plugin, that failed")
        # Left to aiohttp, every request would search the environment and .netrc, in a thread.
        configuration.trust_env = False
        configuration.proxy = configuration.proxy or _proxy_for(configuration.host or "")
        if self.server and configuration.host != self.server:
            raise ValueError(
                f"it now points at {configuration.host}, not {self.server}; restart to follow it"
            )
        self.server, self._configuration = configuration.host or "", configuration
        return lifetime


def _proxy_for(server: str) -> str | None:
    """From HTTPS_PROXY and NO_PROXY. As with kubectl, loopback is never proxied."""
    url = urlsplit(server)
    if is_loopback(url.hostname or "") or urllib.request.proxy_bypass(url.netloc):
        return None
    return urllib.request.getproxies().get(url.scheme)
