"""The limits and the order of a roll, with no cluster."""

import itertools
import random

import pytest

from app.maintenance.models import MaintenanceNode
from app.maintenance.roll.limits import Limits, Pool
from app.maintenance.roll.order import Candidate, current_group, in_order

ONE, TWO = Pool("m", set("abcd"), 1), Pool("m", set("abcd"), 2)


@pytest.mark.parametrize(
    ("pools", "unavailable", "held", "control_plane", "urgent", "why"),
    [
        ([ONE], "", "", "", False, None),
        ([ONE], "b", "", "", False, "maxUnavailable of m is 1, and is used up by b (cordoned)."),
        ([ONE], "", "b", "", False, "used up by b (held by x)"),
        ([TWO], "b", "b", "", False, None),  # counted once
        ([TWO], "b", "c", "", False, "used up by b (cordoned), c (held by x)"),
        ([ONE], "z", "y", "", False, None),  # not selected
        ([ONE], "a", "", "", False, None),  # does not count against itself
        ([ONE], "abc", "", "", False, None),
        ([ONE], "abc", "b", "", False, "used up by b (held by x)"),
        ([TWO], "", "a", "", False, "a is held by x."),
        ([TWO, Pool("other", set("az"), 1)], "", "z", "", False, "maxUnavailable of other is 1"),
        ([TWO, Pool("other", set("yz"), 1)], "", "z", "", False, None),
        ([TWO], "z", "", "az", False, "a is a control-plane node, and another is out: z (cordoned)."),
        ([TWO], "az", "", "az", False, "control-plane"),
        ([TWO], "a", "", "az", False, None),
        ([TWO], "z", "", "z", False, None),
        ([ONE], "bc", "ad", "", True, None),
        ([ONE], "z", "", "az", True, "control-plane"),
    ],
)
def test_node_starts_only_within_the_limits(pools, unavailable, held, control_plane, urgent, why):
    limits = Limits(
        pools, dict.fromkeys(unavailable, "cordoned"), dict.fromkeys(held, "x"), set(control_plane)
    )
    found = limits.why_not("a", urgent=urgent)
    assert found is None if why is None else why in found


def test_random_rolls_keep_their_limits_and_finish():
    for seed in range(300):
        chance, names = random.Random(seed), [f"n{number}" for number in range(10)]
        pools = [Pool(f"m{n}", set(chance.sample(names, 6)), chance.randint(1, 3)) for n in range(3)]
        control_plane = set(chance.sample(names, 3))
        queued, held, broken = {pool.owner: set(pool.nodes) for pool in pools}, {}, {}
        for step in range(2000):
            broken = dict.fromkeys(
                chance.sample(names, chance.randint(0, 2) if step < 60 else 0), "not Ready"
            )
            if held and chance.random() < 0.3:
                del held[chance.choice(sorted(held))]
            pool = chance.choice(pools)
            binding = [each for each in pools if each is pool or each.owner in held.values()]
            limits = Limits(binding, broken, held, control_plane)
            if allowed := sorted(node for node in queued[pool.owner] if not limits.why_not(node)):
                node = chance.choice(allowed)
                assert node not in held, seed
                queued[pool.owner].remove(node)
                held[node] = pool.owner
                out = held.keys() | broken.keys()
                assert node not in control_plane or out & control_plane == {node}, seed
                for each in (each for each in binding if node in each.nodes):
                    assert len(each.nodes & (held.keys() if node in broken else out)) <= each.most, seed
            if not any(queued.values()):
                break
        assert not any(queued.values()), seed


@pytest.mark.parametrize(
    ("candidates", "order"),
    [
        ([("b",), ("a",)], "ab"),
        ([("a", "", False, "paced"), ("b",)], "ba"),
        ([("a", "", True, "paced"), ("b", "", False, "paced")], "ba"),
        ([("a", "", False, "blocked"), ("b", "", True, "paced"), ("c", "", False, "refused")], "bac"),
        ([("a", "y"), ("b", "x"), ("c", "y"), ("d", "x")], "bdac"),
        ([("a", "x", True), ("b", "x"), ("c", "y")], "cba"),
        ([("a", "x", False, "blocked"), ("b", "y", True)], "ba"),
        ([("a", "x", False, "blocked"), ("b", "x"), ("c", "y")], "bac"),
    ],
)
def test_nodes_that_can_go_now_come_first(candidates, order):
    assert "".join(each.name for each in in_order([Candidate(*each) for each in candidates])) == order


def test_groups_stay_together_and_the_first_node_is_found_without_judging_all():
    for seed in range(300):
        chance = random.Random(seed)
        verdicts = ("ready", "paced", "blocked", "refused")
        truth = {
            name: Candidate(name, chance.choice("xyz"), chance.random() < 0.2, chance.choice(verdicts))
            for name in "abcdefgh"
        }
        order = in_order(truth.values())
        groups = [group for group, _ in itertools.groupby(each.group for each in order)]
        assert len(groups) == len(set(groups)), seed
        known, judged = {name: each._replace(verdict="ready") for name, each in truth.items()}, set()
        while (first := in_order(known.values())[0].name) not in judged:
            judged.add(first)
            known[first] = truth[first]
        assert first == order[0].name, seed


@pytest.mark.parametrize(
    ("entries", "queued_groups", "group"),
    [
        ([("queued", None)], "xy", None),
        ([("acting", "y")], "x", "y"),
        ([("succeeded", "y")], "xy", "y"),
        ([("failed", "y")], "x", None),
        ([("queued", "y")], "xy", "y"),  # put back when a window closed
        ([("succeeded", "x"), ("returning", "y")], "xy", "y"),  # a node was relabelled
        ([("draining", "")], "x", ""),  # it lacks the label
    ],
)
def test_group_that_has_begun_ends_first(entries, queued_groups, group):
    nodes = [MaintenanceNode(name="n", uid="u", state=state, group=value) for state, value in entries]
    assert current_group(nodes, set(queued_groups)) == group
