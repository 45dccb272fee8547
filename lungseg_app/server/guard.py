"""Keeping other machines and other web pages away from a server that has no login."""

import gc
import ipaddress
import sys
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK = "127.0.0.1"


def is_local(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def bind_locally_unless_asked() -> bool:
    """Whether only this machine is to be served.

    ``monailabel start_server`` binds every address by default. An app starts before the socket is opened, so the
    address can still be changed, and uvicorn offers no way to its configuration but to look for it.
    """
    asked = any(word.startswith(("--ho", "-i")) for word in sys.argv)
    configs = [config for config in gc.get_objects() if type(config) is uvicorn.Config]
    if not asked:
        for config in configs:
            config.host = LOOPBACK
    return all(is_local(config.host) for config in configs)


class Guard:
    def __init__(self, app: ASGIApp, local_only: bool) -> None:
        self._app, self._local_only = app, local_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (JSONResponse({"detail": refusal}, 403) if refusal else self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        try:
            name, origin = urlsplit(f"//{host}").hostname, urlsplit(headers.get("origin", f"//{host}")).netloc
        except ValueError:
            return "the Host or Origin header is malformed"
        # A foreign name that resolves to this machine would let a foreign page pass as one of our own.
        if self._local_only and not (is_local(name) and is_local(scope["client"][0])):
            return "this server serves its own machine only, as localhost or 127.0.0.1"
        embedded = (
            headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document"
        )
        return "requests from other web pages are refused" if origin != host or embedded else None
