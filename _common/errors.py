"""The failures that voxwarp expects. Each message is one line that names the input and cause."""


def fold_lines(text: str) -> str:
    return " ".join(line.strip() for line in text.strip().splitlines())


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


def describe(error: Exception) -> str:
    """Return the line that tells users of a failure, whether it was expected or not."""
    if isinstance(error, VoxwarpError):
        return error.with_flags or str(error)
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    cause = ": ".join(filter(None, [type(error).__name__, str(error)[:400]]))
    return f"unexpected {cause} (set VOXWARP_DEBUG=1 and run it again for the traceback)"
