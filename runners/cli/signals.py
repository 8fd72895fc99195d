"""What Ctrl-C, and a scheduler's or a closing terminal's signal, do to a command."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time

from ..._common import system

_CLEAN_UP_SECONDS = 3
_RESEND_SECONDS = 0.05


def unwind_on_signals() -> None:
    """Have the first signal raise KeyboardInterrupt, so that drafts are removed on the way out.

    Further signals must not cut that short. If it hangs, a later Ctrl-C ends the process at once.
    """
    received: dict[int, float] = {}  # The first signal's number and time.
    report = sys.unraisablehook

    def interrupt(number: int, _: object) -> None:
        if not received:
            received[number] = time.monotonic()
            # While Python shuts down it restores the default, by which Ctrl-C would kill it.
            atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)
            raise KeyboardInterrupt
        waited = time.monotonic() - min(received.values())
        if number == signal.SIGINT and waited > _CLEAN_UP_SECONDS:
            os._exit(130)

    def resend(dropped: sys.UnraisableHookArgs) -> None:
        """Python drops what a finalizer raises, so a signal that landed in one is sent again."""
        if dropped.exc_type is KeyboardInterrupt and received:
            number, _ = received.popitem()
            threading.Timer(_RESEND_SECONDS, signal.raise_signal, [number]).start()
        else:
            report(dropped)

    sys.unraisablehook = resend
    for number in (signal.SIGINT, *system.stop_signals()):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
