"""Loads that come through the API's port. Each function's docstring is its row's title."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import Counter

from app.sandbox import manifests
from tests.benchmarks.limits.trial import MIB
from tests.support.raw_http import request
from tests.support.waiting import eventually

DEADLINES = 30  # the service gives a caller 20 s


async def _endless_drain(trial):
    """This sandbox has no kubelets, so an evicted pod never goes."""
    node = await trial.cluster.add_node()
    pod = manifests.pod("stays", node=node, spec={"terminationGracePeriodSeconds": 3600})
    await trial.cluster.create(pod)

    async def planned():
        plan = await trial.api.post("/v1/drains/plan", json={"nodes": [node]})
        return plan.is_success and plan.json()["pods"]

    await eventually(planned)
    accepted = await trial.api.post("/v1/drains", json={"nodes": [node], "force": True})
    return accepted.raise_for_status().headers["Location"]


async def _seconds_until_closed(trial, files_before):
    began = time.monotonic()
    await eventually(
        lambda: trial.open_files() <= files_before + 5, timeout=100, message="connections to close"
    )
    return time.monotonic() - began


async def hang_ups(trial):
    """10,000 callers hang up on ?wait=1h"""
    async with trial.service() as api:
        drain, refused = await _endless_drain(trial), 0
        for _ in range(trial.scaled(20)):
            callers = await trial.leave_open([request(f"{drain}?wait=1h", token=trial.token)] * 500)
            # Requests are taken in order, so the 500 are waiting once this is answered.
            answer = await trial.ask_all([request(f"{drain}?wait=100ms", token=trial.token)], 1)
            refused += not answer[200]
            for caller in callers:
                caller.hang_up()
        assert (await api.get(drain)).json()["state"] == "running"
        trial.row.at_most("later waits that found no place", refused, 0)


async def streams(trial):
    """3,000 callers open a stream and stay"""
    async with trial.service():
        drain, statuses, files = await _endless_drain(trial), Counter(), trial.open_files()
        for _ in range(trial.scaled(30)):
            callers = await trial.leave_open([request(f"{drain}/events", token=trial.token)] * 100)
            statuses.update([(await caller.answer())[0] for caller in callers])
        trial.expect("streams", statuses, 200, 429)
        trial.row.at_most("connections open", trial.open_files() - files, 1510)


async def headers(trial):
    """200 MiB of headers with no token, then 3,000 unfinished headers of 60 kB"""
    async with trial.service():
        statuses = Counter()
        for start, line in [(b"X: ", b"a" * MIB), (b"", b"X: a\r\n" * (MIB // 6))]:
            async with trial.connection(b"GET /v1/status HTTP/1.1\r\n" + start) as caller:
                answer = asyncio.create_task(caller.answer())
                with contextlib.suppress(OSError):
                    for _ in range(trial.scaled(200)):
                        await caller.send(line)
                statuses[(await answer)[0]] += 1
        trial.expect("oversized headers", statuses, 431)
        await trial.leave_open([b"GET / HTTP/1.1\r\nX: " + b"a" * 60_000] * trial.scaled(3000))


async def stalls(trial):
    """3,000 silent connections, 500 each with half a header and half a body, and 50 unread answers"""
    async with trial.service():
        files = trial.open_files()
        half_a_body = request("/v1/drains", b" " * 20_000, trial.token)[:-10_000]
        unread = request("/docs/assets/swagger-ui-bundle.js") * 8  # more than the kernel's buffers take
        for data, count in [(b"", 3000), (b"GET / HTTP/1.1\r\nHo", 500), (half_a_body, 500), (unread, 50)]:
            await trial.leave_open([data] * trial.scaled(count))
        trial.row.at_most(
            "seconds until all are closed", await _seconds_until_closed(trial, files), DEADLINES
        )


async def tls(trial):
    """Over TLS, 1,000 streams and 1,000 idle connections, then 3,000 stalled handshakes"""
    async with trial.service(tls_cert_file=trial.sandbox.ca_file, tls_key_file=trial.sandbox.key_file):
        drain, files = await _endless_drain(trial), trial.open_files()
        requests = [request(f"{drain}/events", token=trial.token), request("/healthz")] * trial.scaled(1000)
        callers = await trial.leave_open(requests)
        await trial.leave_open([b"\x16\x03\x01\x02\x00\x01"] * trial.scaled(3000), handshake=False)
        for caller in callers:
            caller.hang_up()
        trial.row.at_most(
            "seconds until all are closed", await _seconds_until_closed(trial, files), DEADLINES
        )


async def durations(trial):
    """30 plans whose timeout is 1s repeated 400,000 times"""
    async with trial.service():
        body = json.dumps({"nodes": ["any"], "timeout": "1s" * 400_000}).encode()
        plans = [request("/v1/drains/plan", body, trial.token)] * trial.scaled(30)
        trial.expect("plans", await trial.ask_all(plans, 30), 422, 429)


async def bodies(trial):
    """1,000 bodies of up to 1 MiB that are costly to parse, 500 at a time"""
    touch, names = "/v1/idle-leases/touch", [f"{n:090}" for n in range(10_000)]
    unknown = {f"unknown-key-{n:060}": 1 for n in range(100)}
    costly = [
        (touch, {"names": names}),
        (touch, {"names": [f"{name}!" for name in names]}),
        ("/v1/drains/plan", {"nodes": [[]] * 250_000}),
        ("/v1/drains/plan", {"nodes": [[]] * 24_000, "reason": "a" * 900_000}),
        ("/v1/drains/plan", {f"key-{n:010}": 1 for n in range(45_000)}),
        ("/v1/drains/plan", {"nodeSelector": "a=" + " " * 4000 + "("}),
    ]
    requests = [request(path, json.dumps(body).encode(), trial.token) for path, body in costly]
    lease = request("/v1/idle-leases/any", json.dumps({"objects": [unknown] * 100}).encode(), trial.token)
    requests.append(lease.replace(b"POST", b"PUT", 1))
    async with trial.service():
        statuses = await trial.ask_all(itertools.islice(itertools.cycle(requests), trial.scaled(1000)), 500)
        trial.expect("at once", statuses, 200, 422, 429)
        trial.expect("four at a time", await trial.ask_all(requests * trial.scaled(8), 4), 200, 422)


async def tokens(trial):
    """One good token from 500 callers, then 10,000 distinct bad tokens"""

    def reviews():
        return trial.metric("caretaker_kube_request_duration_seconds_count", method="POST")

    async with trial.service() as api:
        before, good = await reviews(), request("/v1/status", token=trial.sandbox.token("kubectl"))
        trial.expect("one good token", await trial.ask_all([good] * trial.scaled(500), 500), 200)
        trial.row.at_most("reviews of that token and its right", await reviews() - before, 2)

        before, began, locked_out = await reviews(), time.monotonic(), 0
        bad = (request("/v1/status", token=f"bad-{n}") for n in range(trial.scaled(10_000)))
        flood = asyncio.create_task(trial.ask_all(bad, 100))
        while not (await asyncio.wait([flood], timeout=0.2))[0]:
            locked_out += not (await api.get("/v1/status")).is_success
        trial.expect("bad tokens", flood.result(), 401, 429)
        allowance = 2 * (60 + 10 * (time.monotonic() - began))  # two of an address's queues are in use
        trial.row.at_most("reviews meanwhile", await reviews() - before, round(allowance))
        trial.row.at_most("refusals of a good caller meanwhile", locked_out, 0)
