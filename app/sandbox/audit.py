"""The API server's audit log, which counts a client's requests exactly."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class AuditEntry:
    user: str
    user_agent: str
    verb: str
    uri: str
    resource: str
    subresource: str
    namespace: str
    name: str
    code: int
    received: str


class AuditLog:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "audit.jsonl"
        self._policy = folder / "audit-policy.json"

    def configure(self, ignored_users: Sequence[str]) -> list[str]:
        """Writes a policy of one entry a request, and returns the API server's flags for it."""
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "None", "users": ["system:apiserver", *ignored_users]},
                {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
                {"level": "Metadata"},
            ],
        }
        self._policy.write_text(json.dumps(policy))
        self._file.touch()
        return [
            f"--audit-policy-file={self._policy}",
            f"--audit-log-path={self._file}",
            # In megabytes. A rotation would invalidate marks, which are offsets.
            "--audit-log-maxsize=1000000",
        ]

    def mark(self) -> int:
        return self._file.stat().st_size

    def read(self, since: int) -> Iterator[AuditEntry]:
        with self._file.open("rb") as log:
            log.seek(since)
            for line in log:
                try:
                    event = json.loads(line)
                except ValueError:
                    continue  # a line that was being written at the mark, or is now
                yield _entry(event)


def _entry(event: dict[str, Any]) -> AuditEntry:
    target = event.get("objectRef", {})
    return AuditEntry(
        user=event["user"].get("username", ""),
        user_agent=event.get("userAgent", ""),
        verb=event["verb"],
        uri=event["requestURI"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        received=event["requestReceivedTimestamp"],
    )
