"""Requests to the servers that the configuration names: webhooks and Prometheus."""

import ssl
from collections.abc import Mapping

import aiohttp

from app.kube.proxies import proxy_from_environment
from app.maintenance.config import Endpoint

_MOST_BYTES = 1 << 20


class NoAnswer(Exception):
    """The request may or may not have arrived. The text never has the URL's path, which may be a secret."""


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
        raise NoAnswer(str(error)) from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoAnswer(f"the request failed ({type(error).__name__})") from None
