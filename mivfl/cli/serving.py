"""The commands that score live, over HTTP."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mivfl.cli.options import FileFlags, party_files, with_file_flags
from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.io import folders

if TYPE_CHECKING:
    from mivfl_flwr.config.files import FileOptions
    from mivfl_flwr.party.live import LiveClient
    from mivfl_flwr.party.responder import Responder
    from mivfl_flwr.serving.hosting import Address

logger = logging.getLogger("mivfl_flwr.serving")


def _secure(text: str) -> Any:
    return typer.Option(help=text, exists=True, dir_okay=False, rich_help_panel="Security")


HostFlag = Annotated[str, typer.Option(help="Beyond loopback, it takes TLS and authentication.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
Certificate = Annotated[Path | None, _secure("The service's certificate, for TLS.")]
PrivateKey = Annotated[Path | None, _secure("The key of --cert.")]


@with_file_flags
def serve(
    run: Annotated[Path, typer.Argument(help="The folder that training wrote.")],
    party: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=SOURCE",
            help="A party's file or database, or the https:// URL of its `serve-party`.",
        ),
    ],
    host: HostFlag = "127.0.0.1",
    port: Port = 8000,
    state_dir: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="Of a party that trained on a node and runs here."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.01, max=100, help="Seconds to wait for a party's step.")
    ] = 5.0,
    log: Annotated[Path | None, typer.Option(help="A file to append each decision to.")] = None,
    cutoff: Annotated[
        float | None, typer.Option(help="Flag IDs from this probability. Default: as trained.")
    ] = None,
    cert: Certificate = None,
    key: PrivateKey = None,
    token_file: Annotated[Path | None, _secure("Holds the token that callers must send.")] = None,
    client_ca: Annotated[Path | None, _secure("Callers need a certificate that it signed.")] = None,
    party_ca: Annotated[Path | None, _secure("The parties' certificates or authorities.")] = None,
    party_cert: Annotated[Path | None, _secure("To show the parties. Default: --cert.")] = None,
    party_key: Annotated[Path | None, _secure("The key of --party-cert.")] = None,
    head_network: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="The model's own head, if it was given one."),
    ] = None,
    *,
    files: FileFlags,
) -> None:
    """Answer `POST /v1/explain` with predictions and reasons, in milliseconds."""
    _set_up_process()
    from mivfl_flwr.imports import imported
    from mivfl_flwr.io.logs import Log
    from mivfl_flwr.server import absence
    from mivfl_flwr.server.model import load_model
    from mivfl_flwr.serving import security
    from mivfl_flwr.serving.hosting import Host
    from mivfl_flwr.serving.links import Link, LocalLink, RemoteLink, Unreachable
    from mivfl_flwr.serving.scorer import Scorer
    from mivfl_flwr.serving.service import Service

    address = _address(host, port, cert, key, client_ca)
    address.require_safe(
        authenticated=bool(token_file or client_ca),
        flags="--cert and --key, and --token-file or --client-ca",
    )
    token = security.read_token(token_file) if token_file else None
    shown, shown_key = (party_cert, party_key) if party_cert else (cert, key)
    tls = security.connecting(security.Identity(shown, shown_key), party_ca) if shown else None

    def load() -> Scorer:
        model, named = load_model(run), party_files(party)
        if head_network:
            model.with_head(imported(head_network, "head-network"))
        absence.away(model, named["parties"])
        options, homes = files.by_file(named["parties"]), _state_dirs(state_dir, named["parties"])
        links: dict[str, Link] = {}
        for name, source in zip(named["parties"], named["data"], strict=True):
            if str(source).startswith(("http://", "https://")):
                links[name] = RemoteLink(name, source, tls, timeout)
            else:
                home = homes.get(name, folders.party_folder(run, name))
                own = _own_party(name, source, home, model.file(name, options[name]))
                links[name] = LocalLink(own, timeout)
        scorer = Scorer(model, links, Settings(cutoff=cutoff))
        for trouble in filter(None, scorer.probe().values()):
            if not isinstance(trouble, Unreachable):
                raise trouble
            logger.warning("%s", trouble)  # it may be started later
        logger.info("Serving model %s", model.id)
        return scorer

    if decisions := Log(log) if log else None:
        decisions.check()
    service = Service(load, token, decisions)
    Host(service, address, reload=service.reload).run_alone()


def serve_party(
    node_config: Annotated[str, typer.Option(help="The same as that of the party's node.")],
    host: HostFlag = "127.0.0.1",
    port: Port = 8001,
    cert: Certificate = None,
    key: PrivateKey = None,
    coordinator_cert: Annotated[
        Path | None, _secure("The coordinator's certificate. No other gets in.")
    ] = None,
) -> None:
    """Answer a coordinator's `mivfl serve` from beside your data, under your policy."""
    _set_up_process()
    from mivfl_flwr.party.app import deployed_party
    from mivfl_flwr.party.node.runtime import parse_node_config
    from mivfl_flwr.serving.party_service import PartyService
    from mivfl_flwr.serving.security import certificates

    address = _address(host, port, cert, key, coordinator_cert)
    address.require_safe(
        authenticated=bool(coordinator_cert), flags="--cert, --key and --coordinator-cert"
    )
    if coordinator_cert:
        address = replace(address, pinned=certificates(coordinator_cert))
    config = parse_node_config(node_config)
    client = _checked(deployed_party(config), config.get("policy"))
    PartyService(client).host(address).run_alone()


def _address(
    host: str, port: int, cert: Path | None, key: Path | None, clients: Path | None
) -> "Address":
    from mivfl_flwr.serving.hosting import Address
    from mivfl_flwr.serving.security import Identity, accepting

    if (key or clients) and not cert:
        raise MIVFLError("A key, or certificates of clients, need TLS. Give --cert too.")
    return Address(host, port, accepting(Identity(cert, key), clients) if cert else None)


def _state_dirs(flags: list[str] | None, parties: list[str]) -> dict[str, Path]:
    pairs = [flag.partition("=") for flag in flags or ()]
    if any(name not in parties or not folder for name, _, folder in pairs):
        raise MIVFLError(f"Write --state-dir as NAME=DIR, with one of {parties}.")
    return {name: Path(folder).expanduser() for name, _, folder in pairs}


def _own_party(name: str, source: str | Path, home: Path, options: "FileOptions") -> "LiveClient":
    from mivfl_flwr.party.policy import SIMULATED
    from mivfl_flwr.party.responder import Responder

    if not home.is_dir():
        remedy = f"Give the one that it trained with, as --state-dir {name}=DIR."
        raise PartyError(name, f"There is no state folder {home}. {remedy}")
    client = Responder(
        name,
        source,
        home,
        id_column=options.id,
        reading=options.reading,
        network=options.network,
        policy=options.policy or SIMULATED,
    )
    client._party.simulated = True  # the coordinator holds its data, so no mask has to hide it
    return _checked(client, options.policy)


def _checked(client: "Responder", policy_file: str | Path | None) -> "LiveClient":
    from mivfl_flwr.party.live import LiveClient

    live = LiveClient(client, Path(policy_file) if policy_file else None)
    try:
        live.check()
    except MIVFLError as error:
        raise PartyError(live.name, str(error)) from None
    return live


def _set_up_process() -> None:
    """Log the service's own lines, and others' from warnings up: not each step of each request.

    Requests are small and have threads of their own, so numerical libraries get one each. They
    read these variables when they are imported.
    """
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger.setLevel(logging.INFO)
