"""Reading the app view in tests."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import eventually

APP = "app.kubernetes.io/instance"
VERSION = "app.kubernetes.io/version"


async def read(api, path, **params):
    response = await api.get(path, params=params)
    assert response.status_code == 200, response.text
    return response.json()


async def shows(api, tenant, app_id, **expected):
    """Waits until the app has these fields, and returns it."""

    async def check():
        app = await read(api, f"/v1/tenants/{tenant}/apps/{app_id}")
        assert {name: app[name] for name in expected} == expected, app
        return app

    return await eventually(check, message=f"{app_id} to show {expected}")


async def metric(api, name, **labels):
    for family in text_string_to_metric_families((await api.get("/metrics")).text):
        for sample in family.samples:
            if (sample.name, sample.labels) == (f"caretaker_{name}", labels):
                return sample.value
    return None
