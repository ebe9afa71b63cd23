"""A loopback port that passes the console's requests on to the service, as this person.

The browser never gets the person's token. It gets a secret of this run, which other pages and other users of
the machine do not have.
"""

import asyncio
import functools
import html
import secrets
import tempfile
import webbrowser
from pathlib import Path

from aiohttp import web

from app import console
from app.cli.client import Client
from app.cli.errors import CommandError
from app.cli.output import Output

_PASSED_ON = ("Content-Type", "Idempotency-Key")
_files = functools.cache(console.read_files)


async def serve_console(client: Client, output: Output, port: int, *, opens_browser: bool) -> None:
    if client.local:
        raise CommandError("The console needs the service. Install the chart, or use the other commands.")
    await client.get("/v1/caller")  # so that a refusal is explained here, and not by a blank page
    secret = secrets.token_urlsafe(32)
    runner = web.ServerRunner(web.Server(functools.partial(_relay, client, secret)), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise CommandError(f"Cannot listen on the port {port}: {error.strerror}") from error
        link = f"http://127.0.0.1:{runner.addresses[0][1]}/ui/#token={secret}"
        output.document({"url": link})
        output.say(f"The console is at {link}\nWhoever has this link acts as you. Ctrl-C closes it.")
        with tempfile.TemporaryDirectory() as folder:
            if opens_browser:
                await asyncio.to_thread(_open_in_browser, link, Path(folder, "console.html"))
            await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _open_in_browser(link: str, page: Path) -> None:
    """Every user can read a program's arguments, so the browser gets the link from a private file."""
    page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
    webbrowser.open(page.as_uri())


async def _relay(client: Client, secret: str, request: web.BaseRequest) -> web.Response:
    if request.host.rpartition(":")[0] not in ("127.0.0.1", "localhost"):  # against DNS rebinding
        return _problem(403, "This port answers only to a loopback address.")
    if file := _files().get(request.path.removeprefix("/ui/")):
        return web.Response(body=file[0], content_type=file[1], headers=console.HEADERS)
    given = request.headers.get("Authorization", "").encode(errors="replace")
    if not secrets.compare_digest(given, f"Bearer {secret}".encode()):
        return _problem(401, "This page is not signed in. Open the link that the `ui` command printed.")
    headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
    try:
        status, body = await client.relay(request.method, str(request.rel_url), headers, await request.read())
    except CommandError as error:
        return _problem(502, str(error))
    if status == 401:  # a token that is pasted into the page would not help
        return _problem(
            502, "The service no longer accepts your login. Log in, and run the `ui` command again."
        )
    return web.Response(status=status, body=body, content_type="application/json")


def _problem(status: int, detail: str) -> web.Response:
    return web.json_response({"status": status, "detail": detail}, status=status)
