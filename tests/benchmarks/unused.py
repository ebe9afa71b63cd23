"""A preview of the rule `unused`, beside the download of what it must read, at two sizes."""

import asyncio
import re

from app.cleanup.references import referrers
from app.sandbox import manifests
from app.sandbox.client import open_session
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import population, probes, scale
from tests.benchmarks.results import Row
from tests.benchmarks.scene import NEW_CRD_DELAY, operate, services, timed
from tests.support.cluster import Cluster

LARGE = 15_000
RULE = {"type": "unused", "kinds": ["configmaps"], "namespaces": ["tenant-*"], "minAge": 0}
SETTINGS = "\n".join(f"setting-{number}: value-{number * 7919}" for number in range(40))  # about 1 kB
METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


def config_maps(first, last):
    """As many as there are pods. Each app mounts one, and nine in ten are left from earlier releases."""
    for number in range(first, last):
        app, release = divmod(number, population.REPLICAS)
        name = population.app_name(app) + (f"-{release}" if release else "")
        yield manifests.config_map(name, {"config.yaml": SETTINGS}, namespace=population.tenant(app))


async def download(sandbox):
    """Fetches the kinds that the rule cannot do without, in pages and uncompressed, and decodes nothing."""
    async with open_session(sandbox.server, sandbox.ca_file, sandbox.token()) as session:
        for name, shape in referrers.REQUIRED.items():
            plural, _, group = name.partition(".")
            path = f"/apis/{group}/v1/{plural}" if group else f"/api/v1/{plural}"
            headers, query = {"Accept": METADATA} if referrers.is_metadata(shape) else {}, {"limit": "500"}
            while query:
                async with session.get(path, params=query, headers=headers) as response:
                    assert response.status in (200, 404)  # an older server lacks one of them
                    token = re.search(rb'"continue":"([^"]+)"', (await response.read())[:1000])
                query = token and {"limit": "500", "continue": token[1].decode()}


async def preview(repeats, share):
    small = max(1, round(LARGE * share / 3000)) * 300
    rows = []
    with Sandbox(scheduler=False, controllers=False, kubelets=False, audit=False) as sandbox:
        async with Cluster(sandbox) as home, services(home) as started, sandbox.client() as client:
            crowd = population.Population(sandbox)
            await crowd.prepare(client)
            for size in (small, small * 10):
                before = crowd.pods
                await crowd.grow_to(size)
                await client.create_all(config_maps(before, size))
                api = await started.spawn(ready=False)
                await scale.synced(api, size)
                await asyncio.sleep(NEW_CRD_DELAY)
                rows.append(await measure(sandbox, api, size, repeats))
                await api.stop()
    small_row, row = rows
    row.at_most("times the download", row.ratio("preview, seconds", "download, seconds"), 1.5)
    for figure in ("preview, seconds", "preview, CPU seconds"):
        row.at_most(f"{figure}, over a tenth's", row.median(figure) / small_row.median(figure), 10)
    return rows


async def measure(sandbox, api, size, repeats):
    row = Row(f"Preview of unused among {size} pods and {size} ConfigMaps")

    async def look():
        before = probes.cpu_seconds(api.pid)
        cleanup = await operate(api, "cleanups", {"rule": RULE})
        row.add("preview, CPU seconds", probes.cpu_seconds(api.pid) - before)
        assert cleanup["counts"]["wouldDelete"] + cleanup["remaining"] == size * 9 // 10, cleanup

    for _ in range(repeats):
        row.add("preview, seconds", await timed(look()))
        row.add("download, seconds", await timed(download(sandbox)))
    return row
