import asyncio

import pytest

from app.sandbox import manifests
from app.sandbox.binaries import find_binary
from app.sandbox.control_plane import Sandbox
from tests.helm.chart import NAMESPACE, Helm
from tests.helm.release import Release


@pytest.fixture(scope="module")
def sandbox():
    """One of its own, because the chart owns the CRDs, which are cluster-wide."""

    async def add_namespace():
        async with sandbox.client() as client:
            labels = {"pod-security.kubernetes.io/enforce": "restricted"}
            await client.create(manifests.namespace(NAMESPACE, labels=labels))

    with Sandbox(start_seconds=0.05, stop_seconds=0.05) as sandbox:
        asyncio.run(add_namespace())
        yield sandbox


@pytest.fixture
async def release(sandbox, cluster, serve, tmp_path):
    release = Release(Helm(sandbox.binary("helm"), sandbox.kubeconfig, tmp_path), cluster, serve, tmp_path)
    yield release
    await release.uninstall()


@pytest.fixture
def helm(tmp_path):
    """For rendering only."""
    (tmp_path / "no-cluster").touch(mode=0o600)
    return Helm(find_binary("helm"), tmp_path / "no-cluster", tmp_path)
