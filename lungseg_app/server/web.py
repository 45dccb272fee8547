"""Putting our routes in place of MONAI Label's.

The stock ones block the event loop, take server paths from requests, and allow any web page to call them.
"""

import logging
import sqlite3

from fastapi import Request
from fastapi.middleware import Middleware
from fastapi.responses import JSONResponse
from monailabel.app import app as web
from pydantic import ValidationError

from lungseg_app.errors import ConflictError, ForbiddenError, InputError, NotFoundError, UnavailableError
from lungseg_app.server.guard import Guard, bind_locally_unless_asked
from lungseg_app.server.routes import (
    dashboard,
    datastore,
    dicomweb,
    infer,
    loop,
    ohif,
    reports,
    review,
    study,
    training,
    viewer,
)
from lungseg_app.server.services import Services
from lungseg_app.store.users import Users

_STATUS: dict[type, int] = {NotFoundError: 404, ConflictError: 409, ForbiddenError: 403, UnavailableError: 503}
log = logging.getLogger(__name__)


def take_over(app: Services) -> None:
    web.state.lungseg = app
    web.router.routes[:] = [route for route in web.router.routes if getattr(route, "path", None) == web.openapi_url]
    for module in (dashboard, reports, study, loop, training, infer, datastore, viewer, review, dicomweb, ohif):
        web.include_router(module.router)
    bind_locally_unless_asked()
    web.user_middleware[:] = [Middleware(Guard, users=Users(app.workspace.database))]
    for kind in (InputError, ValidationError):
        web.add_exception_handler(kind, _refuse)
    for failure in (OSError, sqlite3.OperationalError):
        web.add_exception_handler(failure, _storage_failed)
    web.middleware_stack = web.build_middleware_stack()


def _refuse(_request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, first['loc'])) or 'params'}: {first['msg']}"}, 400)
    return JSONResponse({"detail": str(error)}, _STATUS.get(type(error), 400))


def _storage_failed(_request: Request, error: Exception) -> JSONResponse:
    """The cause alone is logged: a traceback would hold file names, and those may hold patients' names."""
    cause = getattr(error, "strerror", None) or str(error)
    log.error("The studies folder cannot be used: %s", cause)
    return JSONResponse(
        {"detail": f"the server cannot use its disk ({cause}); keep your work open and tell the admin"}, 507
    )
