"""`pauseWhileAlerts` against a real Prometheus, and against servers that are not one."""

import pytest
import yaml
from aiohttp import web
from pydantic import TypeAdapter, ValidationError

from app.maintenance.alerts import AlertGate
from app.maintenance.config import AlertPattern, PrometheusConfig
from app.sandbox.processes import ProcessGroup, free_ports
from tests.support.loopback import https_server

RULES = [
    {"alert": "DiskFull", "expr": "vector(1)"},
    {"alert": "KubeNodeFlapping", "expr": "vector(1)"},
    {"alert": "StillPending", "expr": "vector(1)", "for": "1h"},
    {"alert": "Quiet", "expr": "vector(1) > 1"},
]


def gate_for(url, **fields):
    return AlertGate(PrometheusConfig.model_validate({"url": url, **fields}))


async def test_gate_holds_for_firing_alerts_that_match_and_when_prometheus_is_down(sandbox, eventually):
    group, address = ProcessGroup(), f"127.0.0.1:{free_ports(1)[0]}"
    gate = gate_for(f"http://{address}/")
    try:
        config = {"global": {"evaluation_interval": "200ms"}, "rule_files": ["rules.yml"]}
        (group.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (group.folder / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": RULES}]}))
        group.start("prometheus", [str(sandbox.binary("prometheus")), f"--web.listen-address={address}"], {})

        async def both_fire():
            return await gate.why_held(".*") == "Alerts are firing: DiskFull, KubeNodeFlapping."

        await eventually(both_fire)
        assert await gate.why_held(r"Kube\w+|Quiet") == "Alerts are firing: KubeNodeFlapping."
        for pattern in ("Quiet", "StillPending", "Disk", 'a"b'):
            assert await gate.why_held(pattern) is None
        assert "counts as firing: it answered 400" in await gate.why_held("a{2000}")  # too much for RE2
        assert "it answered 404" in await gate_for(f"http://{address}/graph/wrong").why_held("Quiet")
    finally:
        group.close()
    assert "counts as firing" in await gate.why_held("Quiet")


async def test_only_a_whole_answer_opens_the_gate(sandbox, tmp_path):
    none_firing = {"status": "success", "data": {"result": []}}
    answers = {
        "good": lambda: web.json_response(none_firing),
        "partial": lambda: web.json_response(none_firing | {"warnings": ["a store is down"]}),
        "login": lambda: web.Response(text="<html>Sign in</html>"),
        "empty": lambda: web.json_response({"status": "success"}),
        "moved": lambda: web.Response(status=302, headers={"Location": "/good/api/v1/query"}),
    }

    async def answer(request):
        if request.headers.get("Authorization") != "Bearer letmein":
            return web.Response(status=401)
        return answers[request.path.split("/")[1]]()

    (token := tmp_path / "token").write_text("letmein\n")
    access = {"caFile": sandbox.ca_file, "tokenFile": token}
    async with https_server(sandbox, answer) as url:
        held = {name: await gate_for(f"{url}/{name}", **access).why_held(".*") for name in answers}
        assert [name for name, why in held.items() if why is None] == ["good"]
        assert "certificate" in await gate_for(f"{url}/good", tokenFile=token).why_held(".*")
        gate = gate_for(f"{url}/good", **access)
        token.write_text("rotated")
        assert "401" in await gate.why_held(".*")
        token.unlink()
        assert "token cannot be read" in await gate.why_held(".*")
    assert "no section prometheus" in await AlertGate(None).why_held(".*")


@pytest.mark.parametrize(
    ("pattern", "says"),
    [
        ("Kube*", r"write \.\*"),
        ("*", r"write \.\*"),
        ("", "empty"),
        ("(a", "not a regular"),
        ("(?!a).*", "lookaround"),
    ],
)
def test_pattern_that_would_not_do_what_it_seems_to_is_refused(pattern, says):
    with pytest.raises(ValidationError, match=says):
        TypeAdapter(AlertPattern).validate_python(pattern)
