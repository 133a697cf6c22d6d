"""End a command through its `finally` blocks, whichever way it is told to stop."""

import signal
import sys
from types import FrameType

STOPS = [stop for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def exit_on_signals() -> None:
    """Handle Ctrl-C, `kill` and a closed terminal, unless the caller ignores one, as nohup does."""
    for stop in STOPS:
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, _exit)


def _exit(number: int, frame: FrameType | None) -> None:
    """Start to exit, but never interrupt the clean-up after an earlier signal."""
    error = sys.exception()
    while error and not isinstance(error, SystemExit):
        error = error.__context__
    if error is None:
        sys.exit(128 + number)
