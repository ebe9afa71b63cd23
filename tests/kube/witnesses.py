"""Loopback servers and proxies that only note how a request reached them."""

import asyncio
import base64
import contextlib
import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificate(folder, name):
    """A self-signed NAME.crt and NAME.key, good for a client and for a loopback server."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("cluster.invalid")]
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / f"{name}.key").write_bytes(private)


class Witnesses:
    """`urls` names each server and proxy. Every proxy leads to `staging`, whatever host it is asked for."""

    def __init__(self, folder):
        self.urls = {}
        self.requests = []
        self.renewed_token = None
        self._folder = folder
        self._tunnels = {}
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self):
        for name in ("server", "client"):
            write_certificate(self._folder, name)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._folder / "server.crt", self._folder / "server.key")
        tls.load_verify_locations(self._folder / "client.crt")
        tls.verify_mode = ssl.CERT_OPTIONAL
        for name, context in (("staging", tls), ("prod", tls), ("plain", None)):
            await self._serve(name, context)
        for name, greet in (("connect", _greet_connect), ("socks", _greet_socks)):
            await self._proxy(name, greet)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def _serve(self, name, tls):
        async def answer(request):
            if request.path == "/.well-known/openid-configuration":
                return web.json_response({"token_endpoint": f"{self.urls[name]}/token"})
            if request.path == "/token":
                known = (await request.post())["refresh_token"] == "refresh"
                renewed = {"id_token": self.renewed_token, "access_token": "unused"}
                return web.json_response(renewed, status=200 if known else 400)
            peer = request.transport.get_extra_info("peercert")
            headers = [(key.lower(), value) for key, value in request.headers.items()]
            self.requests.append(
                {
                    "server": name,
                    "path": request.path,
                    "certificate": peer and peer["subject"][0][0][1],
                    "proxy": self._tunnels.get(request.transport.get_extra_info("peername")),
                    "headers": sorted(
                        h for h in headers if h[0].startswith(("authorization", "impersonate"))
                    ),
                }
            )

            return web.json_response({"gitVersion": "v1.34.0"})

        runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.urls[name] = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"

    async def _proxy(self, name, greet):
        async def tunnel(reader, writer):
            asked = await greet(reader, writer)
            port = int(self.urls["staging"].rpartition(":")[2])
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            self._tunnels[far_writer.get_extra_info("sockname")] = f"{name} {asked}"
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

        server = await self._stack.enter_async_context(await asyncio.start_server(tunnel, "127.0.0.1", 0))
        self.urls[name] = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)


async def _greet_connect(reader, writer):
    first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    logins = [
        base64.b64decode(h.split()[-1]).decode() for h in headers if h.startswith("Proxy-Authorization")
    ]
    return " ".join([first.split()[1], *logins])


async def _greet_socks(reader, writer):
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(b"\x05\x00")
    *_, address_type, length = await reader.readexactly(5)
    assert address_type == 3, "the proxy resolves the name"
    host, port = await reader.readexactly(length), await reader.readexactly(2)
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return f"{host.decode()}:{int.from_bytes(port)}"
