"""The shipped expressions, on objects shaped as Argo Workflows and Tekton write them."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from app.cleanup.expressions.language import Answer, evaluate
from app.config import load_config

EXAMPLES = Path(__file__).parents[2] / "examples"
END, ENDED = "2024-05-01T00:00:00Z", datetime(2024, 5, 1, tzinfo=UTC)
TO_ARCHIVE = {"labels": {"workflows.argoproj.io/workflow-archiving-status": "Pending"}}
NO = Answer()


@pytest.fixture(scope="module")
def programs():
    files = (EXAMPLES / f"{name}.yaml" for name in ("argo-workflows", "tekton", "preview-namespaces"))
    reapers = [reaper for file in files for reaper in load_config(file).reapers]
    return {each.name: each.rule.program for each in reapers if each.rule.type == "expression"}


def workflow(phase, end=END, **more):
    return {"status": {"phase": phase, "finishedAt": end}, **more}


def run(succeeded, **metadata):
    conditions = [{"type": "Succeeded", "status": succeeded}]
    return {"metadata": metadata, "status": {"conditions": conditions, "completionTime": END}}


def test_the_examples_match_what_has_finished_and_err_on_nothing_usual(programs):
    from_template = {"workflowTemplateRef": {"name": "etl"}}
    for name, subject, expected in [
        ("succeeded-workflows", workflow("Succeeded"), Answer(True, ENDED, "")),
        ("succeeded-workflows", workflow("Succeeded", spec=from_template), Answer(True, ENDED, "etl")),
        ("succeeded-workflows", workflow("Succeeded", metadata=TO_ARCHIVE), NO),
        ("succeeded-workflows", workflow("Running", None), NO),
        ("succeeded-workflows", workflow("Failed"), NO),
        ("failed-workflows", workflow("Error"), Answer(True, ENDED)),
        (
            "finished-pipeline-runs",
            run("False", labels={"tekton.dev/pipeline": "p"}),
            Answer(True, ENDED, "p"),
        ),
        ("finished-pipeline-runs", run("Unknown"), NO),
        ("finished-task-runs", run("True"), Answer(True, ENDED)),
        ("finished-task-runs", run("True", ownerReferences=[{"kind": "PipelineRun"}]), NO),
        (
            "closed-previews",
            {"metadata": {"annotations": {"example.com/closed-at": END}}},
            Answer(True, ENDED),
        ),
        *((name, {}, NO) for name in programs),  # just created
    ]:
        assert evaluate(programs[name], {"metadata": {}, "spec": {}} | subject) == expected, (name, subject)
