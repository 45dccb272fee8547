"""Putting our routes in place of MONAI Label's.

The stock ones block the event loop, take server paths from requests, and allow any web page to call them.
"""

import logging

from fastapi import Request
from fastapi.middleware import Middleware
from fastapi.responses import JSONResponse
from monailabel.app import app as web
from monailabel.interfaces.app import MONAILabelApp
from pydantic import ValidationError

from lungseg_app.errors import ConflictError, InputError, NotFoundError
from lungseg_app.server.guard import Guard, bind_locally_unless_asked
from lungseg_app.server.routes import datastore, dicomweb, infer, loop, ohif, viewer

_STATUS: dict[type, int] = {NotFoundError: 404, ConflictError: 409}
log = logging.getLogger(__name__)


def take_over(app: MONAILabelApp) -> None:
    web.state.lungseg = app
    web.router.routes[:] = [route for route in web.router.routes if getattr(route, "path", None) == web.openapi_url]
    for module in (loop, infer, datastore, viewer, dicomweb, ohif):
        web.include_router(module.router)
    local_only = bind_locally_unless_asked()
    if not local_only:
        log.warning("There is no login: anyone who can reach this address can read the images and change the labels")
    web.user_middleware[:] = [Middleware(Guard, local_only=local_only)]
    for kind in (InputError, ValidationError):
        web.add_exception_handler(kind, _refuse)
    web.middleware_stack = web.build_middleware_stack()


def _refuse(_request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, first['loc'])) or 'params'}: {first['msg']}"}, 400)
    return JSONResponse({"detail": str(error)}, _STATUS.get(type(error), 400))
