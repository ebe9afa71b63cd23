import ssl
from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def https_server(sandbox, handler):
    """Serves `handler` on a free port with the sandbox's certificate, and yields the address."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sandbox.ca_file, sandbox.key_file)
    server = web.Server(handler, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        yield f"https://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        # An orderly TLS shutdown would wait for peers that may be frozen or gone.
        for connection in server.connections:
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()
