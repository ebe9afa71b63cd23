"""`caretaker ui`"""

from typing import Annotated

from typer import Option

from app.cli.options import Remote, calls_service


@calls_service
def ui(
    remote: Remote,
    port: Annotated[int, Option(min=0, max=65535, help="On loopback. By default, a free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the link in the default browser.")] = True,
) -> None:
    """Open the console, signed in as you, until Ctrl-C."""
    from app.cli.cluster.console import serve_console  # late: it brings in an HTTP server

    remote.run(serve_console, port, opens_browser=browser)
