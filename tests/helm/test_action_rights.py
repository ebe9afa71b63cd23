"""The right to make Jobs follows from the configured actions."""

from tests.helm.chart import NAMESPACE, READ, rights

JOB = {"spec": {"containers": [{"name": "a", "image": "a"}]}}
WEBHOOK = {"webhook": {"url": "https://example.com", "secretEnv": "SECRET"}}


def test_jobs_can_be_made_only_where_an_action_runs(helm):
    def places(actions, **values):
        objects = helm.objects({"config": {"actions": actions}} | values)
        roles = [obj for obj in objects if "rules" in obj and ("create", "jobs.batch") in rights(obj)]
        for role in roles:
            assert rights(role) == {(verb, "jobs.batch") for verb in (*READ, "create", "patch", "delete")}
            (binding,) = [obj for obj in objects if "roleRef" in obj and obj["metadata"] == role["metadata"]]
            assert binding["subjects"] == [
                {"kind": "ServiceAccount", "name": "caretaker", "namespace": NAMESPACE}
            ]
        return [role["metadata"].get("namespace") for role in roles]

    elsewhere = {"job": JOB | {"namespace": "ops"}}
    assert places({"a": WEBHOOK}) == places({"a": elsewhere}, readOnly=True) == []
    assert places({"a": elsewhere, "b": elsewhere, "c": WEBHOOK}) == ["ops"]
    assert places({"a": elsewhere, "b": {"job": JOB}}) == ["ops", NAMESPACE]
