"""Requests to the servers that the configuration names: webhooks and Prometheus."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import aiohttp
from pydantic import BeforeValidator

from app.common.models import Input, Line
from app.kube.proxies import proxy_from_environment

_MOST_BYTES = 1 << 20
_LONGEST_URL = 512


def _check_url(url: object) -> object:
    """The message leaves the URL out, because its path or query may be a secret."""
    if not isinstance(url, str):
        return url
    if len(url) > _LONGEST_URL or not url.isprintable():
        raise ValueError(f"a URL is one line of at most {_LONGEST_URL} characters")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("expected a URL that starts with http:// or https:// and names a host")
    if "@" in parts.netloc:
        raise ValueError("a URL may not hold a user or password")
    return url


class Endpoint(Input):
    url: Annotated[Line, BeforeValidator(_check_url)]
    ca_file: Path | None = None
    """Certificate authorities to trust in place of the system's."""


class NoAnswer(Exception):
    """The request may or may not have arrived. The text never has the URL's path, which may be a secret."""

    def __init__(self, why: str, without_host: str | None = None) -> None:
        super().__init__(why)
        self.without_host = without_host or why


async def request(
    endpoint: Endpoint, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
) -> tuple[int, bytes]:
    """POST the body, or GET without one. Redirects are not followed, so credentials go nowhere else."""
    try:
        trusted = ssl.create_default_context(cafile=endpoint.ca_file) if endpoint.ca_file else True
    except OSError as error:
        raise NoAnswer(f"{endpoint.ca_file} cannot be used: {error.strerror or error}") from None
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout)) as session,
            session.request(
                "GET" if body is None else "POST",
                url,
                headers=headers,
                data=body,
                ssl=trusted,
                proxy=proxy_from_environment(url),
                allow_redirects=False,
            ) as response,
        ):
            answer = b""
            while len(answer) < _MOST_BYTES and (chunk := await response.content.readany()):
                answer += chunk
            return response.status, answer
    except TimeoutError:
        raise NoAnswer(f"no answer came in {timeout:g}s") from None
    except aiohttp.ClientConnectorError as error:
        raise NoAnswer(str(error), f"no connection could be made ({type(error).__name__})") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoAnswer(f"the request failed ({type(error).__name__})") from None
