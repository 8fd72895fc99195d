"""Says in a few words why a download failed."""

from __future__ import annotations

from collections.abc import Iterator


class Unavailable(Exception):
    """A download failed. The message is the cause, without the file's name."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def cause_of(error: Exception) -> str:
    """Return the server's refusal, or else the innermost reason, such as "Connection refused"."""
    from http.client import responses

    for cause in causes(error):
        if (response := getattr(cause, "response", None)) is not None:
            status = response.status_code
            return f"the server answered {status} {responses.get(status, '')}".strip()
    if isinstance(cause, OSError) and cause.strerror:
        return ": ".join(map(str, filter(None, [cause.filename, cause.strerror])))
    return str(cause).rstrip(".") or type(cause).__name__
