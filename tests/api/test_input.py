from app.cleanup.models import CleanupRequest
from app.cleanup.rules.finished_pods import FinishedPods
from app.drain.models import DrainRequest
from tests.support.problems import problem

JSON = {"Content-Type": "application/json"}
ODD_VALUES = [
    "NaN",
    "-Infinity",
    "1e999",
    "-1",
    "9" * 400,
    "9" * 5000,
    "null",
    "true",
    "{}",
    "[]",
    "[null]",
    '""',
    r'"\ud800"',
    r'["\ud800"]',
    r'{"\ud800": 1}',
    r'"a\u0000b"',
    r'"a\nb"',
    f'"{"9" * 400}d"',
    *("[" * depth + "]" * depth for depth in (300, 900, 100_000)),
]


def aliases(model):
    return [field.alias or name for name, field in model.model_fields.items()]


def is_orderly(response):
    refused = response.is_client_error and response.headers["content-type"] == "application/problem+json"
    return response.is_success or refused or response.status_code == 429


async def test_mistakes_are_named_in_problem_details(api):
    async def refusal(**request):
        return problem(await api.post("/v1/drains", **request), 422, "invalid-request")

    assert "nearest valid one is 'force'" in await refusal(json={"nodes": ["a"], "froce": True})
    assert "'podSelector'" in await refusal(json={"nodes": ["a"], "pod_selector": "a=b"})
    assert "nodes[1]" in await refusal(json={"nodes": ["a", "../b"]})
    assert "not a duration" in await refusal(json={"nodes": ["a"], "timeout": "soon"})
    assert "force" in await refusal(json={"nodes": ["a"], "force": "no"})
    assert "not valid JSON" in await refusal(content=b"{", headers=JSON)
    assert "Content-Type" in await refusal(data={"nodes": "a"})
    assert "Idempotency-Key" in await refusal(json={"nodes": ["a"]}, headers={"Idempotency-Key": "k" * 300})
    for path in (
        "/nowhere",
        "/v1/drains/absent",
        "/v1/drains/absent/events",
        "/v1/drains/",
        "/docs/assets/x",
    ):
        problem(await api.get(path), 404, "not-found")
    problem(await api.delete("/v1/drains"), 405, "method-not-allowed")


async def test_a_safety_option_in_the_wrong_place_is_refused(api, cluster):
    node = await cluster.add_node()
    response = await api.post("/v1/drains", json={"nodes": [node]}, params={"dryRun": "true"})
    assert "dryRun: unknown query parameter" in problem(response, 422, "invalid-request")
    assert "'limit'" in problem(await api.get("/v1/nodes?limt=1"), 422, "invalid-request")
    response = await api.post("/v1/cleanups/absent/apply", json={"dryRun": True})
    assert "takes no body" in problem(response, 422, "invalid-request")
    assert (await api.post(f"/v1/nodes/{node}/uncordon", json={})).status_code == 200
    assert (await api.get("/v1/drains")).json()["items"] == []


async def test_a_body_over_one_mebibyte_gets_413(api):
    async def chunks(body):
        for start in range(0, len(body), 1 << 16):
            yield body[start : start + (1 << 16)]

    largest = b'{"nodes": ["absent"]}'.ljust(1 << 20)
    for send in (bytes, chunks):
        problem(await api.post("/v1/drains", content=send(largest), headers=JSON), 404, "not-found")
        for path in ("/v1/drains", "/v1/drains/absent/cancel"):
            problem(await api.post(path, content=send(largest + b" "), headers=JSON), 413, "too-large")


async def test_odd_bodies_never_give_500(api, cluster):
    node = await cluster.add_node()
    rule = f'"type": "finishedPods", "namespaces": ["{cluster.namespace}"], "olderThan": 1'
    templates = [
        ("/v1/drains", "@"),
        (f"/v1/nodes/{node}/cordon", '{"reason": @}'),
        *(("/v1/drains/plan", f'{{"nodes": ["{node}"], "{name}": @}}') for name in aliases(DrainRequest)),
        *(("/v1/cleanups", f'{{"{name}": @}}') for name in aliases(CleanupRequest)),
        *(("/v1/cleanups", f'{{"rule": {{{rule}, "{name}": @}}}}') for name in aliases(FinishedPods)),
    ]
    failures = []
    for path, template in templates:
        for value in ODD_VALUES:
            response = await api.post(path, content=template.replace("@", value), headers=JSON)
            if not is_orderly(response):
                failures.append((template, value[:20], len(value), response.status_code))
    assert not failures


async def test_odd_paths_queries_and_tokens_never_give_500(api):
    targets = [
        "/v1/drains?cursor=@",
        "/v1/drains?limit=@",
        "/v1/drains?state=@",
        "/v1/drains/a?wait=@",
        "/v1/drains?@=1",
        "/v1/nodes?selector=@",
        "/v1/nodes/@",
        "/v1/cleanups/@/items",
        "/v1/reapers/@",
        "/docs/assets/@",
        "/@",
    ]
    values = [
        "nan",
        "inf",
        "-1",
        "9" * 5000,
        "%00",
        "%0a",
        "%ff",
        "%ed%a0%80",
        "%2e%2e",
        "%25",
        "A",
        "YWZ0ZXI6",
    ]
    responses = [await api.get(target.replace("@", value)) for target in targets for value in values]
    assert not [(str(each.url)[:80], each.status_code) for each in responses if not is_orderly(each)]
    problem(await api.get("/v1/drains?cursor=made-up"), 422, "invalid-request")
    problem(await api.post("/v1/drains", content=b"\xff\xfe\xfd", headers=JSON), 400, "bad-request")
    for token in (b"Bearer", b"Bearer \xff\xfe", b"Bearer a b", b'Bearer "\\', b"Bearer " + b"a" * 30_000):
        problem(await api.get("/v1/status", headers={b"Authorization": token}), 401, "unauthenticated")
