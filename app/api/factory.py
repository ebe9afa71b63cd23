"""Building the web application."""

import functools

from fastapi import FastAPI, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from pydantic.alias_generators import to_camel

from app import __version__
from app.api.document import for_clients
from app.api.middleware import Envelope
from app.api.problems import install_handlers
from app.api.routes import (
    apps,
    cleanups,
    console,
    drains,
    health,
    history,
    idle_leases,
    maintenances,
    nodes,
    notifications,
    reapers,
    restores,
    triggers,
)
from app.api.services import Services

# Routes are tried in turn, so those that are called by the thousand come first.
ROUTERS = (
    apps.frequent_router,
    idle_leases.router,
    drains.router,
    nodes.router,
    maintenances.router,
    cleanups.router,
    reapers.router,
    history.router,
    restores.router,
    triggers.router,
    notifications.router,
    apps.router,
    health.router,
    health.open_router,
    console.router,
    console.open_router,
)
_SECTIONS = (
    "Drains",
    "Maintenances",
    "Nodes",
    "Cleanups",
    "Reapers",
    "History",
    "Restores",
    "Idle leases",
    "Apps",
    "Notifications",
    "Service",
)
_DESCRIPTION = """Takes things out of a Kubernetes cluster safely.

Press **Authorize** and paste a Kubernetes token. Each route's `x-right` is the RBAC right that it needs in the
group `api.caretaker.internal`. A duration is a number of seconds, or text such as `90s`, `1h30m` or `7d`.
Errors are RFC 9457 problem details. For daily work, use [the console](ui/)."""
# Swagger UI keeps the token in localStorage, where it would outlast the tab and the browser.
_TOKEN_FOR_THIS_TAB = (
    b'<script>Object.defineProperty(window, "localStorage", {value: sessionStorage})</script>'
)


def describe_app() -> FastAPI:
    """The routes and their document, with no service behind them."""
    app = FastAPIOffline(
        title="Caretaker",
        version=__version__,
        description=_DESCRIPTION,
        openapi_tags=[{"name": name} for name in _SECTIONS],
        docs_url=None,
        redoc_url=None,
        static_url="/docs/assets",
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # or each request looks for a provider
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: to_camel(route.name),
    )
    app.add_route("/docs", _swagger_ui, include_in_schema=False)
    for router in ROUTERS:
        app.include_router(router)
    app.add_api_route("/", _to_docs, include_in_schema=False)
    install_handlers(app)
    generate = app.openapi
    app.openapi = functools.cache(lambda: for_clients(generate()))  # type: ignore[method-assign]
    return app


def create_app(services: Services) -> FastAPI:
    app = describe_app()
    app.state.services = services
    app.add_middleware(
        Envelope, services.metrics, services.capacity, local_only=services.settings.auth == "none"
    )
    # FastAPI prepares each router when a request first reaches it, which would hold up the first probe.
    for route in app.routes:
        route.matches({"type": "http", "method": "GET", "path": "/healthz", "root_path": "", "headers": []})
    return app


async def _swagger_ui(request: Request) -> HTMLResponse:
    page = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Caretaker - Swagger UI",
        swagger_js_url="docs/assets/swagger-ui-bundle.js",
        swagger_css_url="docs/assets/swagger-ui.css",
        swagger_favicon_url="docs/assets/favicon.png",
        swagger_ui_parameters={
            "validatorUrl": None,  # its badge would send the document's address to another host
            "tryItOutEnabled": True,
            "showExtensions": True,
            "persistAuthorization": True,
        },
    )
    return HTMLResponse(bytes(page.body).replace(b"</head>", _TOKEN_FOR_THIS_TAB + b"</head>"))


async def _to_docs() -> RedirectResponse:
    return RedirectResponse("docs")
