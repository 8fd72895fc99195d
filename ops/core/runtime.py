"""The one place where ONNX Runtime is imported, and the options of its sessions."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from .program import Array

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class RuntimeFailure(Exception):
    """ONNX Runtime refused a model or failed to run it. One line."""


def onnxruntime() -> ModuleType:
    import onnxruntime

    return onnxruntime


@contextlib.contextmanager
def failures() -> Iterator[None]:
    """ONNX Runtime's exceptions have no common base, so they are all turned into one."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise RuntimeFailure(_one_line(str(error))) from error


def _one_line(message: str) -> str:
    """Shorten a long message in its middle: the node comes first, and the cause after C++ names."""
    line = " ".join(message.split()).split(" : ", 3)[-1]
    return line if len(line) <= 800 else f"{line[:200]} ... {line[-595:]}"


def session_options(threads: int, weights: Mapping[str, Array]) -> tuple[Any, list[Any]]:
    """The options, and what must stay alive as long as a session made with them."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # Its threads would otherwise spin on after a run, on the cores that our kernels need next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
    if values:
        options.add_external_initializers(list(weights), values)
    return options, values
