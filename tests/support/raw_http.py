"""A caller that sends exactly the bytes it is given, and reads only when it is told to."""

import asyncio
import contextlib
import ipaddress
import re
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def request(target, body=None, token=None, **headers):
    headers = {"Host": "localhost", **headers} | ({"Authorization": f"Bearer {token}"} if token else {})
    if body is not None:
        headers |= {"Content-Type": "application/json", "Content-Length": len(body)}
    lines = [f"{'GET' if body is None else 'POST'} {target} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


class Raw:
    def __init__(self, port, data=b"", tls=None):
        self._port, self._data, self._tls = port, data, tls

    async def __aenter__(self):
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port, ssl=self._tls)
        try:
            await self.send(self._data)
        except BaseException:
            self.hang_up()
            raise
        return self

    async def __aexit__(self, *_):
        self.hang_up()

    def hang_up(self):
        if self._writer is not None:
            self._writer.transport.abort()
            self._writer = None

    async def send(self, data):
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    async def answer(self):
        """The status and the body. Of a stream, only the status is read."""
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        return int(head.split()[1]), await self._reader.readexactly(int(length[1]) if length else 0)

    async def rest(self):
        """What comes until the other side closes."""
        received = bytearray()
        with contextlib.suppress(OSError):
            while chunk := await self._reader.read(1 << 20):
                received += chunk
        return received


def certificate(folder, name):
    """Writes a self-signed certificate for 127.0.0.1, and returns the settings that serve it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    period = now - timedelta(hours=1), now + timedelta(days=1)
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), *period)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    files = {"tls_cert_file": folder / f"{name}.crt", "tls_key_file": folder / f"{name}.key"}
    pem = serialization.Encoding.PEM
    files["tls_cert_file"].write_bytes(signed.public_bytes(pem))
    files["tls_key_file"].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files
