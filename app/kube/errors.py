"""What can go wrong with a request. Only `ObjectMissing` ever means that something is gone."""

import msgspec


class KubeError(Exception):
    """The API server did not do, or did not say, what was asked."""

    @property
    def passing(self) -> bool:
        """Whether the same request may well succeed later."""
        return True


class Unreachable(KubeError):
    """No usable answer came. A write may or may not have been applied."""


class TooLarge(KubeError):
    """The answer was longer than its reader allowed, and the rest was not read."""


class WriteRefused(KubeError):
    """This process may not write now, so nothing was sent."""


class Rejected(KubeError):
    def __init__(
        self,
        status: int,
        message: str,
        causes: frozenset[str] = frozenset(),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status
        self.message = message
        self.causes = causes
        self.retry_after = retry_after

    @property
    def passing(self) -> bool:
        return self.status in (401, 408, 429) or self.status >= 500


class ObjectMissing(Rejected):
    """A 404 that names the object. A missing CRD, or a proxy's 404, is a plain `Rejected`."""


class Conflict(Rejected):
    """The object exists already, or a precondition failed."""


class Expired(Rejected):
    """The resource version or continue token is too old."""


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    name: str = ""
    causes: list[_Cause] = []


class _Status(msgspec.Struct):
    kind: str
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


def rejection(status: int | None, body: bytes, retry_after: str | None = None) -> Rejected:
    """Type an error answer. With no `status`, the body is a watch's ERROR event and has the code."""
    delay = float(retry_after) if retry_after and retry_after.isdecimal() else None
    try:
        parsed = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        text = " ".join(body[:200].decode(errors="replace").split())
        return Rejected(status or 500, text or "no explanation", retry_after=delay)
    status = status or parsed.code
    error_type = {409: Conflict, 410: Expired}.get(status, Rejected)
    if status == 404 and parsed.reason == "NotFound" and parsed.details.name:
        error_type = ObjectMissing
    causes = frozenset(cause.reason for cause in parsed.details.causes)
    return error_type(status, parsed.message[:600] or parsed.reason, causes, delay)
