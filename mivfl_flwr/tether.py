"""Run one of Flower's programs so that it ends with its parent, even if that is killed.

The parent holds the writing end of the program's standard input, and the system closes
that however the parent ends. The program then stops as it would on SIGTERM.
"""

import os
import signal
import sys
import threading
from importlib.metadata import distribution


def tethered(program: str, *arguments: str, module: str = __name__) -> list[str]:
    """Return a command to start with `stdin=subprocess.PIPE`. Running `module` calls `main`."""
    return [sys.executable, "-P", "-m", module, program, *arguments]


def main() -> None:
    """Be the program that the command line names."""
    del sys.argv[0]
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    distribution("flwr").entry_points[sys.argv[0]].load()()


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
