"""Who may call the server: this machine alone until there are users, and then only those users."""

import gc
import ipaddress
import re
import sys
from urllib.parse import quote, urlsplit

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lungseg_app.store.users import LOCAL, User, Users, cookie_for

LOOPBACK = "127.0.0.1"
MAX_UPLOAD_BYTES, MAX_OTHER_BYTES = 4 << 30, 64 << 20
_PERSONAL = re.compile(r"/u/([^/]*)")
_COOKIE_SECONDS = 90 * 24 * 3600


def is_local(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def bind_locally_unless_asked() -> None:
    """``monailabel start_server`` binds every address by default.

    An app starts before the socket is opened, so the address can still be changed, and uvicorn offers no way to its
    configuration but to look for it. ``lungseg serve`` always names its host.
    """
    if sys.argv[0].endswith("main.py") and not any(word.startswith(("--ho", "-i")) for word in sys.argv):
        for config in gc.get_objects():
            if type(config) is uvicorn.Config:
                config.host = LOOPBACK


class Guard:
    """A user's secret is a prefix of the path: the one credential that Slicer sends with every request."""

    def __init__(self, app: ASGIApp, users: Users) -> None:
        self._app, self._users = app, users

    async def __call__(self, logged: Scope, receive: Receive, send: Send) -> None:
        if logged["type"] != "http":
            return await self._app(logged, receive, send)
        # The access log is written from the original, which keeps neither the secret nor a case's name.
        scope, personal = dict(logged), _PERSONAL.match(logged["path"])
        public = _PERSONAL.sub("", logged["path"]) or "/"
        logged.update(path=public, raw_path=quote(public).encode(), query_string=b"")
        request = HTTPConnection(scope)
        cookie_name = f"lungseg-{scope['server'][1]}"
        cookie = cookie_for(personal[1]) if personal else request.cookies.get(cookie_name, "")
        user = await run_in_threadpool(self._users.holding, cookie)
        limit = (
            MAX_UPLOAD_BYTES if request.headers.get("content-type", "").startswith("multipart/") else MAX_OTHER_BYTES
        )
        try:
            _check(request, user, limit)
        except HTTPException as refusal:
            return await JSONResponse({"detail": refusal.detail}, refusal.status_code)(scope, receive, send)

        if personal and scope["method"] == "GET" and "text/html" in request.headers.get("accept", ""):
            swap: Response = RedirectResponse("/", 303)
            swap.set_cookie(cookie_name, cookie, _COOKIE_SECONDS, httponly=True, secure=scope["scheme"] == "https")
            return await swap(scope, receive, send)
        if personal:
            scope.update(root_path=personal[0], path=scope["path"] + "/" * (scope["path"] == personal[0]))
        scope["user"] = user
        return await self._app(scope, _limited(receive, limit), send)


def _check(request: HTTPConnection, user: User | None, limit: int) -> None:
    headers = request.headers
    host = headers.get("host", "")
    try:
        name, origin = urlsplit(f"//{host}").hostname, urlsplit(headers.get("origin", f"//{host}")).netloc
    except ValueError:
        raise HTTPException(400, "the Host or Origin header is malformed") from None
    # A foreign name that resolves to this machine would let a foreign page pass as one of our own.
    direct = is_local(name) and is_local(request.scope["client"][0]) and "x-forwarded-for" not in headers
    if user is LOCAL and not direct:
        raise HTTPException(403, "without users this server serves its own machine only; see 'lungseg users add'")
    foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if origin != host or (foreign and headers.get("sec-fetch-dest") != "document"):
        raise HTTPException(403, "requests from other web pages are refused")
    if user is None:
        raise HTTPException(401, "use the personal address that your admin gave you")
    if int(headers.get("content-length", 0)) > limit:
        raise _too_large(limit)


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"the request is larger than the limit of {limit >> 20} MB")


def _limited(receive: Receive, limit: int) -> Receive:
    """A request need not say how long it is."""
    received = 0

    async def counted() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise _too_large(limit)
        return message

    return counted
