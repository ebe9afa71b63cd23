"""What one caller's connection may cost. The real server, with a few plain routes behind it."""

import asyncio
import contextlib
import json
import resource
import ssl
import time

import pytest
import uvloop
from fastapi import FastAPI, Request, Response
from fastapi.sse import EventSourceResponse
from structlog.testing import capture_logs

from app.api import server
from app.api.capacity import Capacity
from app.api.middleware import Envelope
from app.api.streams import Streams
from app.common.metrics import Metrics
from app.settings import Settings
from tests.support.raw_http import Raw, certificate, request
from tests.support.waiting import eventually

LARGE = b"x" * (24 << 20)  # more than the kernel's buffers take


def routes(capacity):
    app = FastAPI()

    @app.get("/healthz")
    async def health():
        return "ok"

    @app.get("/wait")
    async def wait():
        await asyncio.Future()

    @app.get("/large")
    async def large():
        return Response(LARGE)

    @app.get("/flood", response_class=EventSourceResponse)
    async def flood():
        while True:
            yield "x" * 500_000

    @app.get("/costly")
    async def costly():
        began = time.monotonic()
        while time.monotonic() - began < 0.06:
            pass

    @app.post("/length")
    async def length(request: Request):
        return len(await request.body())

    return Envelope(app, Metrics(), capacity, local_only=False)


@contextlib.asynccontextmanager
async def serving(connections=100, caller_timeout=60, idle_timeout=60, **settings):
    """Yields the capacity, and a function that opens a connection and sends some bytes."""
    settings = Settings(listen="127.0.0.1:0", **settings)
    capacity = Capacity(connections, caller_timeout, idle_timeout)
    with server.listen(settings) as listener:
        port = listener.getsockname()[1]
        async with (
            server.serving(routes(capacity), listener, settings, capacity, Streams(capacity)),
            contextlib.AsyncExitStack() as stack,
        ):
            yield capacity, lambda data=b"", **options: stack.enter_async_context(Raw(port, data, **options))
    assert [capacity.requests.used, capacity.request_bytes.used, capacity.answer_bytes.used] == [0, 0, 0]


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request, caplog):
    with capture_logs() as lines:
        yield request.param
    assert not [line for line in lines if line["log_level"] == "error"]
    assert not [record.getMessage() for record in caplog.get_records("call") if record.levelname == "ERROR"]


async def refusal(connection):
    status, body = await connection.answer()
    problem = json.loads(body)
    assert problem["status"] == status
    return status, problem["type"].removeprefix("urn:caretaker:problem:")


def test_oversized_and_malformed_requests_are_refused_before_they_end(run):
    start, chunked = (
        b"GET /healthz HTTP/1.1\r\n",
        b"POST /length HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
    )
    cases = [
        (start + b"X: " + b"a" * 70_000, (431, "headers-too-large")),
        (start + b"X: " + b"a" * (20 << 20), (431, "headers-too-large")),
        (start + b"X: " + b"a" * 70_000 + b"\r\n\r\n", (431, "headers-too-large")),
        (start + b"X: a\r\n" * 200, (431, "headers-too-large")),
        (chunked + b"0\r\nX: " + b"a" * (1 << 20), (431, "headers-too-large")),
        (b"GET /" + b"a" * 70_000, (414, "uri-too-long")),
        (b"\x16\x03\x01 not HTTP", (400, "bad-request")),
        (request("/healthz") * 1000, (429, "busy")),
    ]

    async def scene():
        async with serving() as (capacity, connect):
            for data, expected in cases:
                connection = await connect(data)
                assert await refusal(connection) == expected, data[:40]
                assert await connection.rest() == b""
                assert capacity.request_bytes.used == 0
            largest = await connect(request("/healthz?" + "a" * 65_000, X="a" * 65_000) + request("/healthz"))
            assert [(await largest.answer())[0] for _ in range(2)] == [200, 200]

    run(scene())


def test_a_caller_that_stalls_at_any_step_is_closed_by_a_deadline(run, tmp_path):
    files = certificate(tmp_path, "one")

    async def scene(tls):
        options = {"tls": ssl.create_default_context(cafile=files["tls_cert_file"])} if tls else {}
        async with serving(caller_timeout=0.3, idle_timeout=0.3, **(files if tls else {})) as (
            capacity,
            connect,
        ):
            for data in (b"", b"GET /healthz HTTP/1.1\r\nHo", request("/length", b"12345678")[:-4]):
                connection = await connect(data, **options)
                assert await refusal(connection) == (408, "request-timeout")
                assert await connection.rest() == b""
            idle = await connect(request("/healthz"), **options)
            assert (await idle.answer())[0] == 200
            assert await idle.rest() == b""
            for path in ("/large", "/flood"):
                unread = await connect(request(path), **options)
                await eventually(lambda: capacity.requests.used == 1)
                await eventually(lambda: capacity.requests.used == 0)
                assert len(await unread.rest()) < len(LARGE)
            if tls:
                for half_a_handshake in (b"", b"\x16\x03\x01\x02\x00\x01"):
                    assert await (await connect(half_a_handshake)).rest() == b""

    async def both():
        await asyncio.gather(scene(tls=False), scene(tls=True))

    run(both())


def test_each_deadline_replaces_the_one_before_whether_it_is_later_or_sooner(run):
    async def scene():
        async with serving(caller_timeout=0.3, idle_timeout=600) as (_, connect):
            kept = await connect(request("/healthz"))
            assert (await kept.answer())[0] == 200
            # This one began later, so the first one's first deadline has passed when it is refused.
            assert await refusal(await connect()) == (408, "request-timeout")
            await kept.send(request("/healthz"))
            assert (await kept.answer())[0] == 200
            await kept.send(b"GET /healthz HTTP/1.1\r\nHo")
            assert await asyncio.wait_for(refusal(kept), 30) == (408, "request-timeout")

    run(scene())


def test_dripping_bytes_buys_no_time(run):
    async def scene():
        async with serving(caller_timeout=0.2) as (_, connect):
            connection = await connect(b"GET /healthz HTTP/1.1\r\nX: ")
            answer = asyncio.create_task(refusal(connection))
            while not (await asyncio.wait([answer], timeout=0.02))[0]:
                await connection.send(b"a")
            assert answer.result() == (408, "request-timeout")

    run(scene())


def test_a_full_house_refuses_clearly_and_still_answers_probes(run):
    async def scene():
        async with serving(connections=16) as (capacity, connect):
            waiting = [await connect(request("/wait")) for _ in range(12)]
            await eventually(lambda: capacity.requests.used == 12)
            assert await refusal(await connect(request("/wait"))) == (429, "busy")
            silent = [await connect() for _ in range(40)]
            assert (await (await connect(request("/healthz"))).answer())[0] == 200
            assert await refusal(silent[0]) == (429, "busy")
            assert capacity.requests.used == 12
            for connection in waiting:
                connection.hang_up()
            await eventually(lambda: capacity.requests.used == 0)

    run(scene())


def test_large_requests_and_answers_share_a_bounded_memory_and_small_ones_pass(run):
    body = b" " * (1 << 20)

    async def scene():
        async with serving() as (capacity, connect):
            unfinished = []
            for count in range(1, 17):
                unfinished.append(await connect(request("/length", body)[:-1]))
                await eventually(lambda: capacity.request_bytes.used > count * 1_040_000)  # noqa: B023
            assert await refusal(await connect(request("/length", body))) == (429, "busy")
            assert await (await connect(request("/length", b"{}"))).answer() == (200, b"2")
            for connection in unfinished:
                await connection.send(b" ")
                assert await connection.answer() == (200, b"1048576")
            await eventually(lambda: capacity.request_bytes.used == 0)

            early = await connect(request("/absent", body)[:-1])  # answered before its body has come
            assert (await early.answer())[0] == 404
            await eventually(lambda: capacity.request_bytes.used == 0)
            await early.send(b" " + request("/healthz"))
            assert (await early.answer())[0] == 200

            unread = [await connect(request("/large")) for _ in range(2)]
            await eventually(lambda: capacity.answer_bytes.used == 2 * len(LARGE))
            assert await refusal(await connect(request("/large"))) == (429, "busy")
            assert [await connection.answer() == (200, LARGE) for connection in unread] == [True, True]

    run(scene())


def test_a_probe_is_answered_between_costly_requests(run):
    async def scene():
        async with serving() as (capacity, connect):
            probe, *crowd = [await connect(request("/healthz")) for _ in range(12)]
            for connection in (probe, *crowd):
                await connection.answer()
            for connection in crowd:
                await connection.send(request("/costly"))
            await crowd.pop(0).answer()
            await probe.send(request("/healthz"))
            await probe.answer()
            assert capacity.requests.used > 0
            assert {(await connection.answer())[0] for connection in crowd} == {200}

    run(scene())


def test_a_handshake_may_come_in_pieces_and_those_that_stall_make_room(run, tmp_path):
    files = certificate(tmp_path, "one")
    trust, sent = ssl.create_default_context(cafile=files["tls_cert_file"]), ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        trust.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="127.0.0.1").do_handshake()
    hello = sent.read()

    async def scene():
        async with serving(connections=16, **files) as (_, connect):

            async def probe():  # by its answer, the server has also seen all that was sent before
                assert (await (await connect(request("/healthz"), tls=trust)).answer())[0] == 200

            stalled = [await connect(data) for data in (b"", hello[:3], hello[:-1], hello) * 10]
            await probe()
            assert [await connection.rest() for connection in stalled[:3]] == [b""] * 3
            assert (await stalled[3].rest()).startswith(hello[:1])

            slow = await connect()
            for piece in (hello[:3], hello[3:50], hello[50:]):
                await probe()
                await slow.send(piece)
            await probe()
            await slow.send(b"wrong")  # shorter than the greeting, and yet heard
            assert (await slow.rest()).startswith(hello[:1])
            assert not (await (await connect(request("/healthz"))).rest()).startswith(b"HTTP")

    run(scene())


def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(run, tmp_path):
    served, renewed = certificate(tmp_path, "first"), certificate(tmp_path, "second")
    first, second = (ssl.create_default_context(cafile=each["tls_cert_file"]) for each in (served, renewed))

    async def scene():
        async with serving(**served) as (_, connect):
            for replaced, trust in [(None, first), ("tls_cert_file", first), ("tls_key_file", second)]:
                if replaced:
                    renewed[replaced].replace(served[replaced])
                assert (await (await connect(request("/healthz"), tls=trust)).answer())[0] == 200
            with pytest.raises(ssl.SSLCertVerificationError):
                await connect(tls=first)

    run(scene())


def test_connections_leave_files_for_reaching_the_cluster():
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert Capacity(files, 20).connections == files // 3


def test_a_request_for_another_protocol_never_loses_its_body(run):
    async def scene():
        async with serving() as (_, connect):
            offer = {"Connection": "Upgrade, HTTP2-Settings", "HTTP2-Settings": "AAEAAEAA"}
            # As Java's HttpClient and `curl --http2` send it.
            connection = await connect(request("/length", b"[1, 2]", Upgrade="h2c", **offer))
            assert await connection.answer() == (200, b"6")
            await connection.send(request("/healthz", Upgrade="other", **offer))
            assert await connection.answer() == (200, b'"ok"')
            await connection.send(request("/length", b"[1, 2]", Upgrade="other", **offer))
            assert await refusal(connection) == (400, "bad-request")

    run(scene())
