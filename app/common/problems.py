"""Errors that carry their own HTTP status and stable type (RFC 9457)."""

from typing import Any, ClassVar

from pydantic import ConfigDict

from app.common.models import Output

TYPE_PREFIX = "urn:caretaker:problem:"


class Problem(Output):
    """An error. Some types add members, such as `errors`, `blockers` or `drain`."""

    model_config = ConfigDict(extra="allow")

    type: str
    """Stable; the one field for programs to branch on."""
    title: str
    status: int
    detail: str


class ProblemError(Exception):
    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal"
    title: ClassVar[str] = "Something went wrong inside Caretaker"

    def __init__(self, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.problem = Problem(
            type=TYPE_PREFIX + self.code, title=self.title, status=self.status, detail=detail, **members
        )


class Invalid(ProblemError):
    status, code, title = 422, "invalid-request", "The request is not valid"


class NotFound(ProblemError):
    status, code, title = 404, "not-found", "Not found"


class Forbidden(ProblemError):
    status, code, title = 403, "forbidden", "The caller lacks a right"


class ReadOnly(ProblemError):
    status, code, title = 403, "read-only", "The service is read-only"

    def __init__(self) -> None:
        super().__init__("CARETAKER_READ_ONLY is set, so only plans, previews and reads are allowed.")


class Busy(ProblemError):
    status, code, title = 429, "busy", "Too much work is queued"


class Unavailable(ProblemError):
    status, code, title = 503, "cluster-unavailable", "The cluster did not give the needed answer"


class StartupError(Exception):
    """The service cannot start; the text tells its operator why."""
