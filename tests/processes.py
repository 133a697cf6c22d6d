"""Follow the processes that a test's command starts, also after their parents have ended."""

import time
from contextlib import suppress

import psutil


class Family:
    def __init__(self, pid):
        self._members = {psutil.Process(pid)}

    def running(self):
        """Take in any new descendants, and return the names of all members that still run."""
        names = []
        for member in list(self._members):
            with suppress(psutil.NoSuchProcess):
                self._members.update(member.children(recursive=True))
        for member in self._members:
            with suppress(psutil.NoSuchProcess):
                if member.is_running() and member.status() != psutil.STATUS_ZOMBIE:
                    names.append(member.name())
        return names

    def survivors(self):
        """Return those that still run once a signal has had time to act."""
        deadline = time.monotonic() + 2
        while (names := self.running()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return names
