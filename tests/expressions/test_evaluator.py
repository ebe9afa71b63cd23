"""The limits on an expression's cost, with the real worker processes."""

import asyncio
import sys

import msgspec
import pytest

from app.cleanup.expressions.evaluator import OVER_LIMIT, Demoted, Evaluator, EvaluatorFailed
from app.cleanup.expressions.language import Program
from app.common.clock import Clock
from app.kube.resources import CONFIG_MAPS

SMALL, LARGE = (msgspec.json.encode({"metadata": {}, "text": "x" * size}) for size in (1, 3000))
GREEDY = "object.text.replace('x', object.text).replace('x', object.text).size() > 0"  # 27 GB of LARGE


async def answers(session, *bodies):
    return [each.error or each.matches async for each in session.answers(CONFIG_MAPS, list(bodies))]


async def test_a_costly_expression_is_stopped_and_moved_out_of_the_others_way():
    evaluator = Evaluator()
    with (
        evaluator.session(Program(GREEDY), Clock()) as greedy,
        evaluator.session(Program("object.kind == 'ConfigMap'"), Clock()) as modest,
    ):
        with pytest.raises(Demoted):
            await answers(greedy, SMALL, LARGE)
        assert greedy.lane is evaluator.slow and modest.lane is evaluator.quick

        both = await asyncio.gather(answers(greedy, LARGE, SMALL), answers(modest, SMALL, LARGE))

    assert both == [[OVER_LIMIT, True], [True, True]]


async def test_a_team_with_many_rules_gets_no_more_turns_than_one_with_a_single_rule():
    evaluator, served = Evaluator(), []

    async def run(team):
        with evaluator.session(Program("true"), Clock(), team) as session:
            await answers(session, SMALL)
            served.append(team)

    await asyncio.gather(*map(run, ["busy"] * 5 + ["modest"]))
    assert served.index("modest") == 1


async def test_a_worker_that_cannot_start_is_not_blamed_on_the_expression(monkeypatch):
    evaluator = Evaluator()
    with evaluator.session(Program("true"), Clock()) as session:
        for python, cause in [("/bin/false", "status 1"), ("/missing/python", "No such file")]:
            monkeypatch.setattr(sys, "executable", python)
            with pytest.raises(EvaluatorFailed, match=cause):
                await answers(session, SMALL)
        assert session.lane is evaluator.quick
