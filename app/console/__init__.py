"""The console: a page of plain modules that calls only the public API."""

from pathlib import Path

FILES = Path(__file__).with_name("static")

# Trusted Types make the browser refuse any string that would be parsed as markup.
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # or an upgrade would leave a mix of old and new modules
}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def read_files() -> dict[str, tuple[bytes, str]]:
    """The content and media type of each file, by its path below /ui/."""
    files = {
        path.relative_to(FILES).as_posix(): (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in FILES.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }
    return files | {"": files["index.html"]}
