"""How a write travels, against a loopback peer that answers with whatever bytes a proxy might."""

import asyncio
import contextlib
import re
import ssl

import aiohttp
import pytest

from app.kube.errors import WriteRefused
from app.kube.writes import Writer

OK = b"HTTP/1.1 200 OK\r\nContent-Type: Application/JSON; charset=utf-8\r\n"
WHOLE = OK + b"Content-Length: 2\r\n\r\n{}"
HANG_UP = None
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # it only names the pool, since the peer has no TLS


class Peer:
    def __init__(self):
        self.pieces = [WHOLE]  # of each answer
        self.requests = []
        self.connections = self.hung_up = 0

    async def serve(self, reader, writer):
        self.connections += 1
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"Content-Length: (\d+)", head)
                self.requests.append(head + await reader.readexactly(int(length[1]) if length else 0))
                for piece in self.pieces:
                    if piece is HANG_UP:
                        return
                    writer.write(piece)
                    await writer.drain()
        self.hung_up += 1

    def send(self, target="/x", headers=(), body=b"{}", fences=(), writer=None):
        return (writer or self.writer).send(TLS, "DELETE", target, headers, body, fences)


@pytest.fixture
async def peer():
    peer = Peer()
    async with (
        await asyncio.start_server(peer.serve, "127.0.0.1", 0) as server,
        aiohttp.TCPConnector() as peer.connector,
    ):
        peer.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        peer.writer = Writer(peer.connector, f"http://{peer.address}/under", None, "agent/1")
        yield peer


@pytest.mark.parametrize(
    ("pieces", "connections"),
    [
        ([WHOLE], 1),
        ([bytes([byte]) for byte in WHOLE], 1),
        ([OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", b"1\r\n}\r\n0\r\n\r\n"], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", WHOLE], 1),
        ([OK + b"Connection: close\r\nContent-Length: 2\r\n\r\n{}"], 2),
        ([OK + b"\r\n{}", HANG_UP], 2),
        ([WHOLE + b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 1\r\n\r\n!"], 2),
    ],
    ids=["whole", "bytewise", "chunked", "interim", "closing", "unframed", "one too many"],
)
async def test_an_answer_is_read_and_only_a_clean_connection_is_used_again(peer, pieces, connections):
    peer.pieces = pieces
    for _ in range(2):
        answer = await peer.send()
        assert (answer.status, answer.content_type, answer.body) == (200, "application/json", b"{}")
    assert peer.connections == connections


@pytest.mark.parametrize(
    "pieces",
    [
        [HANG_UP],
        [OK, HANG_UP],
        [WHOLE[:-1], HANG_UP],
        [OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n", HANG_UP],
        [b"SSH-2.0\r\n"],
    ],
    ids=["none", "half a head", "half a body", "no last chunk", "not HTTP"],
)
async def test_a_broken_answer_is_an_error_and_the_write_is_not_repeated(peer, pieces):
    await peer.send()
    peer.pieces = pieces
    with pytest.raises(aiohttp.ClientError):
        await peer.send()
    assert len(peer.requests) == 2


async def test_the_connection_of_an_abandoned_write_is_dropped(peer, eventually):
    peer.pieces = []
    write = asyncio.create_task(peer.send())
    await eventually(lambda: peer.requests)
    write.cancel()
    await eventually(lambda: peer.hung_up)

    peer.pieces = [WHOLE]
    assert (await peer.send()).body == b"{}" and peer.connections == 2


async def test_reads_and_writes_take_turns_on_one_connection(peer):
    async with aiohttp.ClientSession(connector=peer.connector, connector_owner=False) as session:
        for body in (b"{}", b" " * (4 << 20)):
            await peer.send(body=body)
            assert peer.requests[-1].startswith(b"DELETE /under/x ") and peer.requests[-1].endswith(body)
            async with session.get(f"http://{peer.address}/", ssl=TLS) as response:
                assert await response.json() == {}
    assert peer.connections == 1


async def test_a_fence_is_checked_once_the_connection_is_open(peer):
    is_open = False

    def fence():
        if is_open:
            raise WriteRefused("too late")

    write = asyncio.create_task(peer.send(fences=[fence]))
    await asyncio.sleep(0)  # it has begun to connect
    is_open = True
    with pytest.raises(WriteRefused):
        await write
    await peer.send()
    assert len(peer.requests) == 1


@pytest.mark.parametrize("odd", [{"target": "/x\r\nA: b"}, {"headers": [("Impersonate-User", "a\nA: b")]}])
async def test_a_line_break_is_refused(peer, odd):
    with pytest.raises(ValueError, match="line break"):
        await peer.send(**odd)
    await peer.send()
    assert len(peer.requests) == 1


async def test_a_proxy_for_plain_http_gets_the_whole_address_and_its_login(peer):
    writer = Writer(peer.connector, "http://cluster.invalid:8080", f"http://me:secret@{peer.address}", "a/1")
    for _ in range(2):
        await peer.send(writer=writer)
        first, *headers = peer.requests[-1].split(b"\r\n")
        assert first == b"DELETE http://cluster.invalid:8080/x HTTP/1.1"
        assert {b"Host: cluster.invalid:8080", b"Proxy-Authorization: Basic bWU6c2VjcmV0"} <= set(headers)
