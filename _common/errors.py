"""The failures that voxwarp expects. Each message is one line that names the input and cause."""

import contextlib
from collections.abc import Iterator, Sequence


def fold_lines(text: str) -> str:
    return " ".join(line.strip() for line in text.strip().splitlines())


def abridged(items: Sequence[str], most: int = 5) -> str:
    """List the first few items for a message, and count the rest."""
    listed = ", ".join(items[:most])
    return listed if len(items) <= most else f"{listed}, and {len(items) - most} more"


class VoxwarpError(Exception):
    """Every expected failure is one of these."""

    with_flags = ""
    """The message as the commands show it, if it was reworded to name Python's arguments."""

    def __str__(self) -> str:
        return fold_lines(super().__str__())  # A quoted cause may have several.


class InputError(VoxwarpError, ValueError):
    """A file or array can't be used."""


class UsageError(VoxwarpError, ValueError):
    """The call is wrong: it has an unknown name, or options that don't go together."""


class ModelError(VoxwarpError):
    """A model or its weights can't be fetched, read or run."""


class DeviceError(VoxwarpError):
    """The device that was asked for can't be used."""


class DeviceMemoryError(DeviceError):
    """The GPU has too little free memory for the work."""


class OutputError(VoxwarpError):
    """A result can't be written."""


class Cancelled(VoxwarpError):
    """The caller stopped a long call."""


class Unsuitable(Exception):
    """A scan or a model can't be used. The message leaves its name for `naming` to add."""


@contextlib.contextmanager
def naming(subject: object, kind: type[VoxwarpError] = InputError) -> Iterator[None]:
    """Turn `Unsuitable` into an error of `kind` whose message starts with `subject`."""
    try:
        yield
    except Unsuitable as error:
        raise kind(f"{subject}: {error}") from error.__cause__


@contextlib.contextmanager
def reading(name: object = None, kind: type[VoxwarpError] = InputError) -> Iterator[None]:
    """Turn the system's errors into one of `kind` about `name`, or else the file that failed."""
    try:
        yield
    except OSError as error:
        raise kind(f"{name or error.filename}: can't be read: {error.strerror or error}") from error


@contextlib.contextmanager
def writing(name: object) -> Iterator[None]:
    """Turn the system's errors into an `OutputError` about `name`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{name}: can't be written: {error.strerror or error}") from error


def describe(error: Exception) -> str:
    """Return the line that tells users of a failure, whether it was expected or not."""
    if isinstance(error, VoxwarpError):
        return error.with_flags or str(error)
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    cause = ": ".join(filter(None, [type(error).__name__, str(error)[:400]]))
    return f"unexpected {cause} (set VOXWARP_DEBUG=1 and run it again for the traceback)"
