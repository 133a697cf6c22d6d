"""However a command is stopped, what it started ends."""

import ntpath
import signal
import subprocess
import sys

import pytest

from simulations.engines.offline import offline_environment
from simulations.engines.processes import started
from tests.processes import Family

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")

# Like a SuperLink, it detaches a child, and is slow to stop.
SERVER = """
import signal, subprocess, sys, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True)
signal.signal(signal.SIGTERM, lambda *_: (print("stopping"), time.sleep(0.5), sys.exit()))
print("ready")
time.sleep(60)
"""
COMMAND = """
import os, signal, sys, time
from mivfl.cli.signals import exit_on_signals
from simulations.engines.processes import started
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, getattr(signal, sys.argv[2]))
exit_on_signals()
try:
    with started([sys.executable, "-c", sys.argv[1]], os.environ, 1):
        time.sleep(60)
finally:
    print("cleaned up")
"""


@pytest.mark.parametrize("stop", ["SIGINT", "SIGHUP", "SIGTERM"])
def test_a_signal_ends_all_descendants_and_a_second_one_does_not_interrupt_that(tmp_path, stop):
    command = [sys.executable, "-c", COMMAND, SERVER, "SIG_DFL"]
    with started(command, offline_environment(tmp_path), subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        assert len((family := Family(process.pid)).running()) == 3
        process.send_signal(number := signal.Signals[stop])
        assert process.stdout.readline() == "stopping\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 128 + number
        assert family.survivors() == []
        assert process.stdout.read() == "cleaned up\n"


def test_under_nohup_a_closed_terminal_stops_nothing(tmp_path):
    command = [sys.executable, "-c", COMMAND, SERVER, "SIG_IGN"]
    with started(command, offline_environment(tmp_path), subprocess.PIPE) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGHUP)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM


def test_ray_finds_the_throwaway_home_on_windows_too(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", offline_environment(tmp_path))
    assert (
        ntpath.expanduser("~/ray_bootstrap_config.yaml") == f"{tmp_path}/ray_bootstrap_config.yaml"
    )
