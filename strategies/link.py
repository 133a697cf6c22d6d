"""`mivfl link`: a SuperLink of which the parties reach only the Fleet API.

`flower-superlink` serves all its APIs on one port, so whoever can connect a node can also submit
a run, whose code then executes beside the labels. Here the same app answers on two ports. Flower
has no public interface for that, which is one reason why its version is pinned.
"""

import asyncio
import os
import socket
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from http import HTTPStatus
from logging import INFO

import uvicorn
from flwr.common import log
from flwr.common.constant import FLWR_INTERNAL_GRPC_CONTROL_API
from flwr.superlink.cli.flower_superlink import (
    SuperLinkLifespan,
    _parse_args_run_superlink,
    _parse_superlink_lifespan_config,
)
from flwr.superlink.config_loader import SuperLinkLifespanConfig
from flwr.superlink.main import create_app
from flwr.superlink.routers.fleet.router import router as fleet
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.network import bypass_proxy, is_loopback, listen

LOOPBACK, CONTROL_PORT = "127.0.0.1", 9093
FLEET_PATHS = frozenset(route.path for route in fleet.routes if isinstance(route, Route))
GRACE = 5  # seconds for open connections to end


def run(arguments: Sequence[str]) -> None:
    """Serve until a signal comes. The arguments are `flower-superlink`'s, and --control-port."""
    config, control_port = _parse(arguments)
    public, private = listen(config.host, config.port), listen(LOOPBACK, control_port)
    # Its own apps call it on loopback, for which a real certificate is not valid.
    own = replace(config, host=LOOPBACK, port=control_port, certificates=None, ssl_ca_certfile=None)
    os.environ.pop(FLWR_INTERNAL_GRPC_CONTROL_API, None)  # which would open a third port
    bypass_proxy(LOOPBACK)
    app = create_app(own, SuperLinkLifespan)
    common = {"access_log": False, "timeout_graceful_shutdown": GRACE, "proxy_headers": False}
    for_parties = uvicorn.Config(
        fleet_only(app),
        ssl_certfile=config.ssl_certfile,
        ssl_keyfile=config.ssl_keyfile,
        lifespan="off",
        ws="none",
        **common,  # type: ignore[arg-type]
    )
    for_us = uvicorn.Config(app, **common)  # type: ignore[arg-type]
    log(INFO, "Parties connect to %s:%d.", config.host, config.port)
    log(INFO, "Submit runs at %s:%d, with `insecure = true`.", LOOPBACK, control_port)
    asyncio.run(_serve(uvicorn.Server(for_us), private, Follower(for_parties), public))


def fleet_only(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        detail = "This address is for the parties' nodes. Only the coordinator submits runs."
        refusal = JSONResponse({"detail": detail}, HTTPStatus.FORBIDDEN)
        await (app if scope["path"] in FLEET_PATHS else refusal)(scope, receive, send)

    return guarded


class Follower(uvicorn.Server):
    """A second server in the process, which leaves the signals to the first."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def _serve(
    leader: uvicorn.Server, private: socket.socket, follower: Follower, public: socket.socket
) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(follower.serve([public]))
        await leader.serve([private])
        follower.should_exit = True


def _parse(arguments: Sequence[str]) -> tuple[SuperLinkLifespanConfig, int]:
    ours = ArgumentParser(add_help=False, allow_abbrev=False)
    text = f"The port on {LOOPBACK} at which you submit runs. Default: {CONTROL_PORT}."
    ours.add_argument("--control-port", type=int, default=CONTROL_PORT, help=text)
    about = "Run a SuperLink. At --host and --port, parties reach only the Fleet API."
    parents = [_parse_args_run_superlink(), ours]
    ArgumentParser("mivfl link", None, about, parents=parents, add_help=False).parse_args(arguments)
    flags, sys.argv[1:] = ours.parse_known_args(arguments)  # Flower reads the rest from there
    config = _parse_superlink_lifespan_config()
    if not (is_loopback(config.host) or config.enable_supernode_auth):
        raise MIVFLError(
            "Beyond loopback, anyone could connect under a party's name. Add "
            "--enable-supernode-auth and the TLS flags, or use --host 127.0.0.1."
        )
    return config, flags.control_port
