"""Encrypts what leaves the cluster, with AES-256-GCM and the operator's keys."""

import base64
import hashlib
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from app.common.problems import StartupError
from app.history.stores.base import Unreadable

_MAGIC = b"caretaker-aes256gcm 1\n"  # then the key's id, the nonce and the encrypted batch
_ID_ENDS = len(_MAGIC) + 4
_NONCE_ENDS = _ID_ENDS + 12


class Keys:
    """The first key encrypts. The others still decrypt what was written before a rotation."""

    def __init__(self, variable: str) -> None:
        self._variable = variable
        self._ciphers: dict[bytes, AESGCM] = {}
        advice = "Make one with: openssl rand -base64 32"
        for number, text in enumerate(os.environ.get(variable, "").replace(",", " ").split(), 1):
            try:
                key = base64.b64decode(text, validate=True)
            except ValueError:
                key = b""
            if len(key) != 32:
                raise StartupError(f"key {number} in {variable} is not 32 bytes in base64. {advice}")
            self._ciphers[hashlib.sha256(key).digest()[:4]] = AESGCM(key)
        if not self._ciphers:
            raise StartupError(
                f"history.store needs a key in the variable {variable}, which is not set. {advice}"
            )

    def encrypt(self, name: str, data: bytes) -> bytes:
        """The name is authenticated too, so that no batch can be passed off as another."""
        (key_id, cipher), nonce = next(iter(self._ciphers.items())), os.urandom(12)
        return _MAGIC + key_id + nonce + cipher.encrypt(nonce, data, name.encode())

    def decrypt(self, name: str, sealed: memoryview) -> bytes:
        if sealed[: len(_MAGIC)] != _MAGIC or len(sealed) < _NONCE_ENDS:
            raise Unreadable("it is damaged, or a later release wrote it")
        key_id = bytes(sealed[len(_MAGIC) : _ID_ENDS])
        if key_id not in self._ciphers:
            raise Unreadable(f"its key, {key_id.hex()}, is not in {self._variable}")
        try:
            return self._ciphers[key_id].decrypt(
                sealed[_ID_ENDS:_NONCE_ENDS], sealed[_NONCE_ENDS:], name.encode()
            )
        except InvalidTag:
            raise Unreadable("it is damaged, or was changed") from None
