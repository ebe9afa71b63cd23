"""The alert gate, `pauseWhileAlerts`. No answer counts as firing."""

import json
from urllib.parse import urlencode

import msgspec

from app.maintenance.config import PrometheusConfig
from app.outbound.endpoints import NoAnswer, request

_TIMEOUT = 10.0
_MOST_NAMED = 5


class _Series(msgspec.Struct):
    metric: dict[str, str]


class _Data(msgspec.Struct):
    result: list[_Series]


class _Answer(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []  # Thanos and Mimir warn when they could ask only some of their stores


class AlertGate:
    def __init__(self, prometheus: PrometheusConfig | None) -> None:
        self._prometheus = prometheus
        self.configured = prometheus is not None

    async def why_held(self, pattern: str) -> str | None:
        """Ask now. None only if Prometheus says that no alert whose whole name matches is firing."""
        try:
            names = await self._firing(pattern)
        except NoAnswer as error:
            return f"Prometheus did not say which alerts are firing, which counts as firing: {error}."
        if not names:
            return None
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return f"Alerts are firing: {', '.join(names[:_MOST_NAMED]):.400}{more}."

    async def _firing(self, pattern: str) -> list[str]:
        if (prometheus := self._prometheus) is None:
            raise NoAnswer("the configuration has no section prometheus")
        headers = {}
        if path := prometheus.token_file:
            try:
                headers["Authorization"] = f"Bearer {path.read_text(errors='replace').strip()}"
            except OSError as error:
                raise NoAnswer(f"{path} cannot be read: {error.strerror}") from None
        quoted = json.dumps(pattern, ensure_ascii=False)
        query = urlencode(
            {"query": f'count by (alertname) (ALERTS{{alertstate="firing",alertname=~{quoted}}})'}
        )
        url = f"{prometheus.url.rstrip('/')}/api/v1/query?{query}"
        status, body = await request(prometheus, url, headers, None, _TIMEOUT)
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (msgspec.DecodeError, UnicodeError):
            raise NoAnswer(f"it answered {status}, and not with the result of a query") from None
        if status != 200 or answer.status != "success" or answer.data is None:
            raise NoAnswer(f"it answered {status}: {answer.error:.200}")
        if answer.warnings and not answer.data.result:
            raise NoAnswer(f"its answer may be incomplete: {answer.warnings[0]:.200}")
        return sorted(series.metric.get("alertname", "") for series in answer.data.result)
