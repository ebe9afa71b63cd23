from aiohttp import web

from app import __version__
from tests.support.loopback import https_server

CONFIG = """
reapers:
  - name: old-pods
    every: 5m
    rule: {type: finishedPods, namespaces: [ci], olderThan: 1h}
"""


async def test_status_shows_the_version_and_the_caches(api, caretaker):
    status = await caretaker("status", api=api)
    assert f"Caretaker {__version__}" in status.stdout and "pod" in status.stdout.lower()


async def test_private_certificate_is_trusted_only_with_its_authority(sandbox, caretaker):
    async def answer(_):
        return web.json_response({"version": "1"})

    async with https_server(sandbox, answer) as url:
        assert "--ca-file" in (await caretaker("status", "--url", url, status=1)).stderr
        trusted = await caretaker("status", "--url", url, "--ca-file", str(sandbox.ca_file), "-ojson")
        assert trusted.json() == {"version": "1"}


async def test_check_config_lists_the_reapers(caretaker, tmp_path):
    (file := tmp_path / "config.yaml").write_text(CONFIG)
    assert "old-pods  finishedPods  300s   no" in (await caretaker("check-config", str(file))).stdout
    reapers = (await caretaker("check-config", str(file), "-ojson")).json()["reapers"]
    assert reapers == [{"name": "old-pods", "type": "finishedPods", "armed": False, "every": 300}]


async def test_check_config_names_a_misspelt_key(caretaker, tmp_path):
    (file := tmp_path / "config.yaml").write_text(CONFIG.replace("olderThan", "olderThen"))
    assert "olderThen" in (await caretaker("check-config", str(file), status=1)).stderr
