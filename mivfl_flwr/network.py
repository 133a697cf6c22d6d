"""Addresses, for the programs that listen on one."""

import ipaddress
import os
import socket
from contextlib import suppress

from mivfl_flwr.errors import MIVFLError


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach an address. Of names, only `localhost` counts.

    >>> [is_loopback(host) for host in ("::1", "localhost", "0.0.0.0", "", "localhost.example")]
    [True, True, False, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise MIVFLError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None


def listens(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port)):
        return True
    return False


def bypass_proxy(host: str) -> None:
    """Keep a proxy from seeing what this process and its children send to a host."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = f"{exempt},{host}"
