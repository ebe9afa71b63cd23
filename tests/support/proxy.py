"""A loopback proxy in front of the real API server, which records requests and injects faults."""

import asyncio
import json
import ssl
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp
from aiohttp import web

from app.sandbox.client import read_lines
from tests.support.loopback import https_server
from tests.support.proxy_rules import Match, Request, Rule

HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}


def status_body(code, message="injected by the test proxy", reason=None):
    reason = reason or HTTPStatus(code).phrase.replace(" ", "")
    identity = {"kind": "Status", "apiVersion": "v1", "metadata": {}}
    return {**identity, "status": "Failure", "code": code, "reason": reason, "message": message}


@dataclass(eq=False)
class Exchange:
    """A request in flight."""

    request: Request
    transport: asyncio.Transport
    stream: web.StreamResponse | None = None
    upstream: aiohttp.ClientResponse | None = None
    silent: bool = False
    ended: bool = False

    def drop(self):
        self.transport.abort()
        return web.Response()


class FaultProxy:
    """Rules take `times` and the fields of `Match`. The oldest rule that applies is used."""

    def __init__(self, sandbox, user="caretaker"):
        self.requests = []
        self._sandbox = sandbox
        self._user = user
        self._rules = []
        self._exchanges = set()
        self._hook_errors = []

    async def __aenter__(self):
        self._stack = AsyncExitStack()
        context = ssl.create_default_context(cafile=self._sandbox.ca_file)
        self._session = await self._stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=context, limit=0),
                timeout=aiohttp.ClientTimeout(total=None),
                skip_auto_headers=["Accept-Encoding", "Content-Type"],
            )
        )
        self.url = await self._stack.enter_async_context(https_server(self._sandbox, self._handle))
        self.kubeconfig = self._sandbox.kubeconfig_for(self._user, self.url)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()
        if self._hook_errors:
            raise self._hook_errors[0]

    def seen(self, **match):
        return list(filter(Match(**match), self.requests))

    def watches(self, **match):
        """The requests of the watches that are streaming now."""
        return [exchange.request for exchange in self._watches(match)]

    def answer(self, status, body=None, *, content_type=None, headers=None, **rule):
        """Answers in the API server's place: text or bytes as given, a dict as JSON, by default a Status."""
        body = status_body(status) if body is None else body
        if isinstance(body, dict):
            body, content_type = json.dumps(body), content_type or "application/json"
        headers = {"Content-Type": content_type or "text/plain", **(headers or {})}
        payload = body.encode() if isinstance(body, str) else body

        async def action(exchange, _):
            exchange.request.status = status
            return web.Response(status=status, body=payload, headers=headers)

        return self._add(action, rule)

    def drop(self, *, after_forwarding=False, **rule):
        """Breaks the connection: before the API server hears of the request, or after it has acted."""

        async def action(exchange, _):
            if after_forwarding:
                async with self._send(exchange.request):
                    pass
            return exchange.drop()

        return self._add(action, rule)

    def silence(self, **rule):
        """Open watches and new requests hear nothing more, even once the rule is removed."""

        async def action(exchange, _):
            exchange.silent = True
            await asyncio.Future()

        self.silence_watches(**{key: value for key, value in rule.items() if key != "times"})
        return self._add(action, rule)

    def hold(self, **rule):
        """Keeps requests from the API server until `release()`. One whose client leaves is never sent."""

        async def action(_, applied):
            await applied.removed.wait()

        return self._add(action, rule)

    def before(self, hook, **rule):
        """Awaits `hook(request)` and then forwards. An error in the hook fails the test."""

        async def action(exchange, _):
            try:
                await hook(exchange.request)
            except Exception as error:
                self._hook_errors.append(error)

        return self._add(action, rule)

    def silence_watches(self, **match):
        """Like the three below, acts on the watches that are open now and returns their number."""
        watches = self._watches(match)
        for exchange in watches:
            exchange.silent = True
        return len(watches)

    def drop_watches(self, **match):
        return len([exchange.drop() for exchange in self._watches(match)])

    async def inject(self, line, *, end=False, **match):
        """Sends a dict or bytes as one line, to silenced watches too."""
        payload = json.dumps(line).encode() if isinstance(line, dict) else line
        watches = self._watches(match)
        for exchange in watches:
            with suppress(ConnectionError):
                await exchange.stream.write(payload + b"\n")
            if end:
                exchange.ended = True
                exchange.upstream.close()
        return len(watches)

    async def expire_watches(self, **match):
        gone = status_body(410, "too old resource version", reason="Expired")
        return await self.inject({"type": "ERROR", "object": gone}, end=True, **match)

    def heal(self):
        """Removes every rule and breaks the silent connections."""
        for rule in self._rules:
            rule.remove()
        for exchange in list(self._exchanges):
            if exchange.silent:
                exchange.drop()

    def _add(self, action, options):
        self._rules.append(Rule(action, **options))
        return self._rules[-1]

    def _watches(self, match):
        matches = Match(**match)
        return [each for each in self._exchanges if each.stream is not None and matches(each.request)]

    async def _handle(self, incoming):
        body = await incoming.content.read()
        query = dict(incoming.query)
        request = Request(incoming.method, incoming.path, query, incoming.headers, body, time.monotonic())
        exchange = Exchange(request, incoming.transport)
        self.requests.append(request)
        self._exchanges.add(exchange)
        try:
            rule = next((rule for rule in self._rules if rule.claim(request)), None)
            response = await rule.action(exchange, rule) if rule else None
            return await self._forward(exchange, incoming) if response is None else response
        except (aiohttp.ClientError, ConnectionError):
            return exchange.drop()  # to the client, it looks as the API server's absence does
        finally:
            self._exchanges.discard(exchange)

    def _send(self, request):
        return self._session.request(
            request.method,
            self._sandbox.server + request.path,
            params=request.query,
            data=request.body or None,
            headers=_end_to_end(request.headers),
        )

    async def _forward(self, exchange, incoming):
        async with self._send(exchange.request) as upstream:
            exchange.request.status = upstream.status
            headers = _end_to_end(upstream.headers)
            if not (exchange.request.watch and upstream.ok):
                return web.Response(status=upstream.status, body=await upstream.read(), headers=headers)
            stream = web.StreamResponse(headers=headers)
            await stream.prepare(incoming)
            exchange.stream, exchange.upstream = stream, upstream
            try:
                # Whole lines only, so that an injected one never lands inside an event.
                async for line in read_lines(upstream):
                    if not (exchange.silent or exchange.ended):
                        await stream.write(line + b"\n")
            except aiohttp.ClientError:
                if not (exchange.silent or exchange.ended):
                    raise
        if exchange.silent and not exchange.ended:
            await asyncio.Future()  # not even the end of the stream gets through
        return stream


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in HOP_HEADERS]
