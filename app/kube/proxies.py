"""Which proxy leads to the API server. The rules are Go's, because those are what kubectl follows."""

import contextlib
import ipaddress
import os
from urllib.parse import urlsplit

from app.kube.kubeconfig import Cluster
from app.settings import is_loopback


def proxy_for(cluster: Cluster) -> str | None:
    proxy = cluster.proxy_url or proxy_from_environment(cluster.server)
    if proxy and (scheme := urlsplit(proxy).scheme) not in ("http", "https", "socks5", "socks5h"):
        raise ValueError(f"the proxy's scheme is {scheme!r}; only http, https and socks5 are supported")
    return proxy


def proxy_from_environment(server: str) -> str | None:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = _variable(f"{url.scheme}_proxy")
    exceptions = [entry.strip().lower() for entry in _variable("no_proxy").split(",")]
    if not proxy or is_loopback(host) or any(_covers(entry, host, port) for entry in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a network, or an address or domain with an optional port."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, wanted = entry.rpartition(":")
        if wanted not in ("", str(port)):
            return False
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        try:
            return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
        except ValueError:
            return False  # an address is never a subdomain
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))
