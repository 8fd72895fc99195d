"""Answers every failure with an HTTP status and one line."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..._common.errors import VoxwarpError, describe


def explained(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError | ValidationError):
        first = error.errors()[0]
        return 422, f"{'.'.join(map(str, first['loc'])) or 'the request'}: {first['msg']}"
    logging.getLogger("voxwarp").debug("a request or a job failed", exc_info=error)
    return 400 if isinstance(error, VoxwarpError | ClientDisconnect) else 500, describe(error)


def new_app(reworded: Callable[[str], str] = str, **settings: Any) -> FastAPI:
    """Make an application that asks no other host, and whose failures pass through `reworded`."""

    async def refuse(_: Request, error: Exception) -> JSONResponse:
        status, line = explained(error)
        return JSONResponse({"error": reworded(line)}, status)

    failures = (HTTPException, RequestValidationError, VoxwarpError, ClientDisconnect, Exception)
    return FastAPI(
        exception_handlers=dict.fromkeys(failures, refuse),
        docs_url=None,  # these two pages load their scripts from other hosts
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        **settings,
    )
