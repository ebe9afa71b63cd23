"""The first release's real code, from this repository's history."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

COMMIT = "10131c967c840d98ad46e25f882c073698f532b9"
ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).parent / "fixtures"


def extract(folder):
    command = ["git", "-C", ROOT, "archive", COMMIT, "app", "examples", "helm", "openapi", "schema"]
    advice = (
        f"This test runs the first release, so it needs git and the commit {COMMIT}. "
        "A shallow clone lacks that commit: run `git fetch --unshallow`."
    )
    try:
        done = subprocess.run(command, capture_output=True)
    except FileNotFoundError as error:
        raise RuntimeError(advice) from error
    if done.returncode:
        raise RuntimeError(f"{advice} git said: {done.stderr.decode().strip()}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return folder


def environment(folder):
    """Makes `app` mean the code in the folder, and not that in the working directory."""
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


async def start(spawn, folder, **settings):
    api = await spawn(env=environment(folder), **settings)
    assert "standbyReason" not in (await api.get("/v1/status")).json(), "this is not the first release"
    return api


def fixture(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())
