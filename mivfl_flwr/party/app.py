"""The ClientApp: one node is one party."""

from collections.abc import Mapping
from difflib import get_close_matches

from flwr.app import Context
from flwr.clientapp import ClientApp

from mivfl_flwr.config.files import FileOptions
from mivfl_flwr.config.reading import Reading
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.config.settings import DEFAULT_ID
from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.io import folders
from mivfl_flwr.party.client import PartyClient
from mivfl_flwr.party.handlers import add_party
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.responder import Responder, simulated_party
from mivfl_flwr.workers import ray_worker

DATASET = "data-"  # followed by a data set's name, as a key of the node config
SAFEGUARDS = ("policy", "sketch-key")


def party_of(context: Context) -> Responder | None:
    """Real nodes often have a `partition-id` too, so a simulation is known by its Ray actor."""
    simulated = "data" not in context.node_config and ray_worker() is not None
    return _simulated(context) if simulated else deployed_party(context.node_config)


def deployed_party(node_config: Mapping[str, object]) -> PartyClient:
    """Take every path from the node's own config, which the server cannot set."""
    node = {key: str(value) for key, value in node_config.items()}
    if missing := [key for key in ("party", "data", "state-dir") if not node.get(key)]:
        cause = f"A SuperNode's --node-config lacks {', '.join(missing)}."
        raise PartyError(node["party"], cause) if node.get("party") else MIVFLError(cause)
    try:
        _refuse_slips(node)
        reading = Reading.among(node)
    except MIVFLError as error:
        raise PartyError(node["party"], f"In its --node-config: {error}") from None
    client = PartyClient(
        node["party"],
        node["data"],
        node["state-dir"],
        id_column=node.get("id", DEFAULT_ID),
        reading=reading,
        datasets={k.removeprefix(DATASET): v for k, v in node.items() if k.startswith(DATASET)},
        network=node.get("network"),
        device=node.get("device"),
        policy=node.get("policy"),
        sketch_key=node.get("sketch-key"),
    )
    client._party.on_node = True
    return client


def _refuse_slips(node: dict[str, str]) -> None:
    """Other apps may have keys here, but a misspelt `drop` or `policy` must not pass."""
    reading = [name.replace("_", "-") for name in Reading.model_fields]
    for key in node:
        if key.replace("_", "-") in reading or key in ("data", *SAFEGUARDS):
            continue
        if key.replace("-", "_") in Policy.model_fields and key != "log":
            raise MIVFLError(f"{key!r} belongs in the file that `policy` names.")
        if near := get_close_matches(key.lower(), [*reading, *SAFEGUARDS], 1, 0.7):
            raise MIVFLError(f"{key!r} is not an option. Did you mean {near[0]!r}?")


def _simulated(context: Context) -> Responder | None:
    """Play the party whose place in the run config is this node's partition, if any."""
    config = RunConfig.read(context.run_config)
    names = config.party_names()
    place, nodes = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    if place >= len(names):
        return None
    party = names[place]
    if nodes < len(names):
        raise PartyError(
            party,
            f"The simulation has {nodes} nodes for {len(names)} parties. "
            f"Add --federation-config 'num-supernodes={len(names)}'.",
        )
    run = config.saved_run or folders.draft_of(config.destination(context.run_id), context.run_id)
    if config.is_demo:
        from mivfl_flwr.io.partition import demo_tables

        return simulated_party(party, demo_tables(len(names))[1][place], run, FileOptions())
    if len(config.data) != len(names):
        raise PartyError(party, "In a simulation, `data` must name one file for each of `parties`.")
    return simulated_party(party, config.data[place], run, config.file(party))


app = ClientApp()
add_party(app, party_of)
