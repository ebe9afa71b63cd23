import pytest

from tests.chaos.report import shortfalls, summary
from tests.chaos.run import run


@pytest.mark.timeout(300)  # a budget that Kubernetes holds closed can add two minutes
async def test_no_promise_is_broken_by_one_fault_of_each_quick_kind(sandbox, tmp_path):
    ledger = await run(sandbox, tmp_path, seed=1, faults=10)

    assert not ledger.violations + shortfalls(ledger, 10), summary(ledger, 10)
