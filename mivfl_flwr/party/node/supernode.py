"""Start a SuperNode that runs no app, and hands its tasks to this process alone."""

import os
import secrets
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.network import bypass_proxy, listen, listens
from mivfl_flwr.party.node.runtime import RuntimeAPI, supernode_command, supernode_parser

GRACE = 10  # seconds for the SuperNode to sign off at the SuperLink
NO_CALLS_HOME = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def parse_flags(arguments: Sequence[str]) -> Namespace:
    """Read `flower-supernode`'s flags, and refuse those that would run a submitter's code."""
    parser = supernode_parser()
    parser.prog, parser.description = "mivfl node", "Run a party, with the installed code alone."
    parser.epilog = "Here, --isolation is always `process`, and --port defaults to a free one."
    parser.set_defaults(isolation="process", port=0)
    flags = parser.parse_args(arguments)
    if flags.isolation != "process" or flags.runtime_dependency_install:
        raise MIVFLError(
            "`mivfl node` never runs or installs what a run ships. Leave out --isolation and "
            "--allow-runtime-dependency-installation, or use `flower-supernode`."
        )
    return flags


@contextmanager
def supernode(arguments: Sequence[str]) -> Iterator[tuple["subprocess.Popen[bytes]", RuntimeAPI]]:
    """Yield the SuperNode's process and its API. It ends with the block, or with this process."""
    flags = parse_flags(arguments)
    with listen(flags.host, flags.port) as free:  # a taken port would be another SuperNode's
        host, port = LOOPBACK.get(flags.host, flags.host), free.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="mivfl-") as private:
        if not (given := flags.superexec_auth_secret_file):
            Path(private, "secret").write_bytes(secrets.token_bytes(32))
        secret = Path(given or Path(private, "secret")).expanduser()
        bypass_proxy(host)
        api = RuntimeAPI(
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            flags.ssl_ca_certfile and Path(flags.ssl_ca_certfile),
            secret.read_bytes(),
        )
        command = supernode_command(
            *(*arguments, "--isolation", "process", "--port", str(port)),
            *("--superexec-auth-secret-file", str(secret)),
        )
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, env=NO_CALLS_HOME | os.environ, start_new_session=True
        )
        try:
            while process.poll() is None and not listens(host, port):
                time.sleep(0.1)
            Path(private, "secret").unlink(missing_ok=True)  # a kill would leave it behind
            yield process, api
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=GRACE)  # which closes its input
            process.kill()
