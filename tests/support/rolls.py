"""Starting and following maintenances over HTTP, and watching what they do to nodes."""

import asyncio
import contextlib

from app.sandbox import manifests
from tests.support.waiting import eventually

SOFT_TAINT = "caretaker.internal/draining"


class Pool:
    """Nodes with one label, in the order of their names."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = cluster.unique("pool")
        self.selector = f"pool={self.name}"
        self.confined = {"nodeSelector": {"pool": self.name}}  # for a pod's spec
        self.nodes = []

    async def add(self, count=1, *, labels=None, **options):
        names = [f"{self.name}-{len(self.nodes) + number:03}" for number in range(count)]
        self.nodes += names
        labels = {"pool": self.name, **(labels or {})}
        await self.cluster.create_all(manifests.node(name, labels=labels, **options) for name in names)
        return names

    async def pod(self, node, **options):
        """A Ready pod with no controller, so a drain needs `force`."""
        return await self.cluster.run(manifests.pod(self.cluster.unique("pod"), node=node, **options))

    async def guarded_pod(self, node):
        """A pod under a budget that never opens, and that budget."""
        app = self.cluster.unique("guarded")
        pod = await self.pod(node, labels={"app": app})
        return pod, await self.cluster.run(manifests.pdb(app, min_available=1))

    async def set_cordon(self, node, cordoned):
        await self.cluster.patch(manifests.node(node), {"spec": {"unschedulable": cordoned or None}})

    async def cordoned(self):
        return await self._where(lambda spec: spec.get("unschedulable"))

    async def tainted(self):
        return await self._where(lambda spec: any(t["key"] == SOFT_TAINT for t in spec.get("taints", [])))

    async def _where(self, holds):
        nodes = await self.cluster.list("Node", labels=self.selector)
        return [node["metadata"]["name"] for node in nodes if holds(node["spec"])]

    async def until_cached(self, api):
        async def cached():
            shown = (await api.get("/v1/nodes", params={"selector": self.selector})).json()["items"]
            assert [each["name"] for each in shown if each["cordoned"]] == await self.cordoned()
            for each in shown:
                assert each["podCount"] == len(await self.cluster.pods_on(each["name"]))
            return len(shown) == len(self.nodes)

        await eventually(cached)

    @contextlib.asynccontextmanager
    async def outages(self):
        """Yields a list that gets the set of cordoned or unready nodes at each revision."""
        history = [frozenset()]

        async def follow(events):
            async for change, node in events:
                name = {node["metadata"]["name"]}
                history.append(
                    history[-1] | name if change != "DELETED" and is_out(node) else history[-1] - name
                )

        async with self.cluster.watch("Node", labels=self.selector) as events, running(follow(events)):
            yield history


def is_out(node):
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in node["status"]["conditions"])
    return node["spec"].get("unschedulable", False) or not ready


@contextlib.asynccontextmanager
async def running(work):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(work)
        yield
        task.cancel()


async def side_by_side(*scenes):
    """Lets every scene end, so that one's failure does not show up as another's."""
    if errors := [each for each in await asyncio.gather(*scenes, return_exceptions=True) if each]:
        raise BaseExceptionGroup("scenes failed", errors)


class Roll:
    def __init__(self, api, maintenance_id):
        self.api = api
        self.id = maintenance_id

    @classmethod
    async def start(cls, api, pool, **spec):
        await pool.until_cached(api)
        nodes = {} if "nodes" in spec else {"nodeSelector": pool.selector}
        response = await api.post("/v1/maintenances", json={"drain": {"force": True}, **nodes, **spec})
        assert response.status_code == 202, response.text
        return cls(api, response.json()["id"])

    async def where(self, holds, timeout=45):
        async def check():
            response = await self.api.get(f"/v1/maintenances/{self.id}")
            assert response.status_code == 200 and holds(response.json()), response.text
            return response.json()

        return await eventually(check, timeout=timeout)

    async def reaches(self, *states, waiting=""):
        """Waits until its nodes have these states, and `waitingFor` has this text."""
        return await self.where(
            lambda now: (
                tuple(node["state"] for node in now["nodes"]) == states
                and waiting in (now["waitingFor"] or "")
            )
        )

    async def ends(self, state, *states):
        final = await self.where(lambda now: now["finishedAt"])
        assert (final["state"], *(node["state"] for node in final["nodes"])) == (state, *states), final
        assert final["waitingFor"] is None
        return final

    async def post(self, path, **body):
        response = await self.api.post(f"/v1/maintenances/{self.id}/{path}", json=body or None)
        assert response.is_success, response.text

    async def release(self, node, **body):
        await self.where(lambda now: any((n["name"], n["state"]) == (node, "acting") for n in now["nodes"]))
        await self.post(f"nodes/{node}/release", **body)

    async def release_all(self):
        """Releases each node as it comes, and returns their order."""
        order = []

        def lent(now):
            return [n["name"] for n in now["nodes"] if n["state"] == "acting" and n["name"] not in order]

        while not (now := await self.where(lambda now: now["finishedAt"] or lent(now), timeout=90))[
            "finishedAt"
        ]:
            order.append(lent(now)[0])
            await self.post(f"nodes/{order[-1]}/release")
        return order
