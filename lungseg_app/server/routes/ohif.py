"""MONAI Label's build of OHIF, with our configuration and mode, and nothing from other hosts."""

import re
from functools import cache
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, HTMLResponse

router = APIRouter(prefix="/ohif")
_BUILD = Path(str(files("monailabel"))) / "endpoints/static/ohif"
_MODE = Path(__file__).parents[1] / "ohif"
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; frame-ancestors 'self'"


@cache
def _files() -> dict[str, Path]:
    """Only files that are listed here are served, so a path cannot lead elsewhere."""
    return {path.relative_to(root).as_posix(): path for root in (_BUILD, _MODE) for path in root.rglob("*.*")}


@router.get("/{name:path}")
def page(name: str) -> Response:
    path = _files().get(name, _BUILD / "index.html")
    if path.name == "index.html":
        text = re.sub(
            r"<link[^>]*https://[^>]*>|<script[^>]*service-worker[^>]*></script>", "", path.read_text("utf-8")
        )
        return HTMLResponse(text, headers={"Content-Security-Policy": _POLICY})
    if path.suffix == ".css":
        return Response(
            re.sub(r"@import url\([^)]*https://[^)]*\);", "", path.read_text("utf-8")), media_type="text/css"
        )
    return FileResponse(path, headers={"Cache-Control": "no-cache"} if path.is_relative_to(_MODE) else None)
