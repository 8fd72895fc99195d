"""Which failures of a download may pass, and how long to wait before the next attempt."""

from __future__ import annotations

import math
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..._common.progress import Monitor

T = TypeVar("T")

_RETRIES = 5  # in a row without progress
_BACKOFF_S = 1.0  # doubles each time
_LONGEST_WAIT_S = 600
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
# A machine without a network, or a wrong certificate, should be told at once.
_LASTING = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)


class Unavailable(Exception):
    """A download failed. The message is the cause, without the file's name."""


def with_retries(
    attempt: Callable[[], T],
    network_errors: tuple[type[Exception], ...],
    monitor: Monitor,
    bytes_kept: Callable[[], int] = lambda: 0,
) -> T:
    """Repeat `attempt` by urllib3's rules, which count afresh whenever `bytes_kept` has grown."""
    from urllib3.exceptions import InvalidHeader, MaxRetryError
    from urllib3.util import Retry

    retry = fresh = Retry(_RETRIES, backoff_factor=_BACKOFF_S)
    furthest, reached = bytes_kept(), False
    while True:
        try:
            return attempt()
        except network_errors as error:
            response = _response(error)
            failure = Unavailable(_describe(error, response))
            if response is not None and response.status_code not in _BUSY_STATUSES:
                raise failure from error
            if not reached and any(isinstance(cause, _LASTING) for cause in _causes(error)):
                raise failure from error
            reached = True
            if bytes_kept() > furthest:
                retry, furthest = fresh, bytes_kept()
            try:
                retry = retry.increment()
                asked = None if response is None else retry.get_retry_after(response)
            except MaxRetryError:
                raise failure from error
            except InvalidHeader:
                asked = None
            if asked and asked > _LONGEST_WAIT_S:
                raise Unavailable(f"{failure}, and asks to wait {asked / 60:.0f} min") from error
            _wait(asked or retry.get_backoff_time(), monitor)


def _wait(seconds: float, monitor: Monitor) -> None:
    steps = math.ceil(seconds * 4)
    for _ in range(steps):
        monitor.step("waiting for the server", 0, None)
        time.sleep(seconds / steps)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _response(error: Exception) -> Any:
    """The server's refusal, from requests or from the hub's client. None if none came."""
    answers = (getattr(cause, "response", None) for cause in _causes(error))
    return next((answer for answer in answers if answer is not None), None)


def _describe(error: Exception, response: Any) -> str:
    """The innermost reason: "Connection refused", not three layers of wrappers around it."""
    from http.client import responses

    if response is not None:
        status = response.status_code
        return f"the server answered {status} {responses.get(status, '')}".strip()
    *_, cause = _causes(error)
    return getattr(cause, "strerror", None) or str(cause).rstrip(".") or type(cause).__name__
