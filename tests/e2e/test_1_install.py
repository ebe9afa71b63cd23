import json

from tests.e2e.machines import MACHINES
from tests.e2e.scenes import kubectl
from tests.helm.chart import ACCOUNT, NAMESPACE

INSPECT = """
cd /proc/$(pgrep -f 'bin/caretaker serve') || exit
grep -E '^(Uid|CapEff|NoNewPrivs|Seccomp):' status
awk '$2 == "/" { print "Root:", substr($4, 1, 2) }' mounts
for file in memory.max memory.peak; do echo "$file:" $(cat /sys/fs/cgroup$(cut -d: -f3 cgroup)/$file); done
"""


async def test_it_becomes_ready_in_a_restricted_pod(caretaker, cluster, sandbox, result):
    await caretaker.spread()
    await caretaker.leader()

    peaks = []
    for pod in await caretaker.pods():
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
        lines = (await MACHINES[pod["spec"]["nodeName"]].run(INSPECT)).splitlines()
        process = {name: value for name, value, *_ in map(str.split, lines)}
        peaks.append(int(process.pop("memory.peak:")) // 2**20)
        assert process == {
            "Uid:": "65532",
            "CapEff:": "0000000000000000",
            "NoNewPrivs:": "1",
            "Seccomp:": "2",
            "Root:": "ro",
            "memory.max:": str(512 * 2**20),
        }
        log = await kubectl(cluster, "logs", pod["metadata"]["name"], "-n", NAMESPACE)
        assert [line for line in map(json.loads, log.splitlines()) if line["level"] == "error"] == []

    requests = sandbox.audit_entries(user=ACCOUNT)
    assert requests
    assert [(each.verb, each.uri) for each in requests if each.code in (401, 403)] == []
    status = await caretaker.request("GET", "/v1/status")
    assert [cache for cache in status["caches"] if not cache["fresh"]] == []
    result(f"Both replicas pass their probes, with a read-only root and at most {max(peaks)} MiB of 512.")
