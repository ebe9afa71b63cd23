import re
from types import SimpleNamespace

import httpx
from fastapi import Depends, FastAPI, HTTPException

from app.api.capacity import Capacity, FreezeDetector
from app.api.factory import ROUTERS
from app.api.reviewer import Reviewer
from app.common.clock import Clock


async def test_a_dependency_that_denies_does_so_on_every_route():
    async def deny():
        raise HTTPException(418)

    app = FastAPI()
    app.state.services = SimpleNamespace(
        reviewer=Reviewer(None, 1, Clock(), enabled=False),
        capacity=Capacity(100, 20),
        freezes=FreezeDetector(None),
    )
    for router in ROUTERS:
        app.include_router(router, dependencies=[Depends(deny)])
    routes = [
        (method, route.path) for router in ROUTERS for route in router.routes for method in route.methods
    ]
    assert len(routes) > 35
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
        for method, path in routes:
            response = await client.request(method, re.sub(r"\{[\w:]+\}", "any", path))
            assert response.status_code == 418, (method, path)
