import json
from datetime import UTC, datetime

import pytest

from app.cache import kinds, live
from app.common.times import EARLIEST, LATEST, after, format_time
from app.kube.errors import Unreachable

METADATA = {"namespace": "a", "name": "odd", "uid": "u", "resourceVersion": "7", "labels": {"app": "web"}}


def read(kind, **fields):
    return live.record_from(kind, json.dumps({"metadata": METADATA, **fields}).encode())


def finished_at(time):
    ended = {"name": "main", "state": {"terminated": {"finishedAt": time}}}
    return {"phase": "Succeeded", "containerStatuses": [ended]}


@pytest.mark.parametrize("year", ["0000", "-0001", "0001", "1900", "9999", "10000"])
def test_a_pod_that_finished_in_an_impossible_year_is_read_but_has_no_known_end(year):
    pod = read(kinds.PODS, spec={"nodeName": "n1"}, status=finished_at(f"{year}-06-01T00:00:00Z"))
    assert (pod.unreadable, pod.node, pod.finished, pod.finished_at) == ("", "n1", True, None)


def test_null_is_read_as_absent():
    pod = read(kinds.PODS, spec={"nodeName": "n1", "containers": None, "affinity": None}, status=None)
    assert (pod.unreadable, pod.node, pod.containers) == ("", "n1", ())


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"priority": "high"}, "spec.priority has a value of the wrong type or form"),
        ({"containers": [{"image": "x"}]}, "spec.containers[0].name is missing"),
        ({"containers": [7]}, "spec.containers[0] has a value of the wrong type or form"),
        ({"tolerations": {"a": 1}}, "Expected `array`, got `object`"),
        ({"overhead": {"cpu": "much"}}, "'much' is not a Kubernetes quantity"),
    ],
)
def test_an_unreadable_pod_says_why_and_is_still_on_its_node(spec, why):
    pod = read(kinds.PODS, spec={"nodeName": "n1", **spec})
    assert (pod.unreadable, pod.full_name, pod.labels, pod.node) == (why, "a/odd", {"app": "web"}, "n1")


def test_a_claim_whose_size_cannot_be_read_says_so_and_still_has_its_volume():
    claim = read(kinds.CLAIMS, spec={"volumeName": "v", "resources": {"requests": {"storage": "much"}}})
    assert (claim.unreadable, claim.volume) == ("'much' is not a Kubernetes quantity", "v")


def test_a_budget_whose_amount_cannot_be_read_is_still_there():
    budget = read(kinds.BUDGETS, spec={"minAvailable": "many"})
    assert budget.unreadable and (budget.full_name, budget.labels) == ("a/odd", {"app": "web"})


def test_a_time_without_a_zone_is_unreadable():
    composition = read(
        kinds.COMPOSITIONS, status={"inFlightSynthesis": {"initialized": "2027-01-01T00:00:00"}}
    )
    assert composition.unreadable.startswith("status.inFlightSynthesis.initialized ")


def test_nesting_deeper_than_python_follows_hides_no_other_field():
    deep = '{"a":["\\"]",' * 3000 + "1" + "]}" * 3000
    body = f'{{"spec": {{"deep": {deep}, "image": "v2"}}, "metadata": {json.dumps(METADATA)}}}'
    synthesizer = live.record_from(kinds.SYNTHESIZERS, body.encode())
    assert (synthesizer.unreadable, synthesizer.name, synthesizer.image) == ("", "odd", "v2")


@pytest.mark.parametrize("body", [b"{}", b"[]", b"null", b'{"metadata": {"name": "a"}}', b'{"metadata":'])
def test_what_is_no_object_is_no_answer(body):
    with pytest.raises(Unreachable, match="could not be read"):
        live.record_from(kinds.PODS, body)


def test_a_percentage_may_have_any_number_of_leading_zeros():
    assert read(kinds.BUDGETS, spec={"minAvailable": "0" * 5000 + "50%"}).min_available == "50%"


def test_pod_level_requests_replace_the_containers_and_overhead_is_added():
    container = {"name": "main", "resources": {"requests": {"cpu": "1", "memory": "1k"}}}
    spec = {"containers": [container], "resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "250m"}}
    assert dict(read(kinds.PODS, spec=spec).demand) == {"cpu": 3250, "memory": 1_000_000, "pods": 1000}


def test_time_arithmetic_saturates():
    assert after(datetime(9999, 12, 31, tzinfo=UTC), 86400) == after(EARLIEST, 1e300) == LATEST
    assert after(EARLIEST, -1) == EARLIEST
    assert format_time(datetime.fromisoformat("0001-01-01T00:00:00+10:00")) == "0001-01-01T00:00:00Z"
