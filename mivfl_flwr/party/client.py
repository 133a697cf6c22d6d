"""A party as a Flower `NumPyClient`."""

from flwr.client import NumPyClient

from mivfl_flwr.party.responder import Responder


class PartyClient(Responder, NumPyClient):
    """Carries one party's encoders and networks, which never leave `state_dir`.

    Making one is cheap and it remembers nothing that matters, so every message may get
    a new client in a new process.

    Args:
        party: The name by which the server knows this party. A partition's number will do.
        data: A file, a DataFrame or a flwr-datasets partition, with the party's features.
            Images are an .npz file, or a mapping of "images" and their IDs. A function that
            returns a table is called only by the steps that need it, and its errors stay here.
        state_dir: The folder for this party's models.
        id_column: The name of the ID column, or of several with commas between them.
            None aligns rows by their position.
        reading: Options for what the table does not make plain.
        datasets: More tables, by the names under which a run may ask for them.
        network: `network(inputs, outputs)` builds a torch module to use in place of the default
            hidden layers, or "MODULE:NAME" names such a function. See docs/kinds.md.
        device: Where to train. Default: the GPU that Ray assigned, or else the CPU.
        policy: What the party allows, or the TOML file that says so.
        sketch_key: A file with a secret that all parties share, and the server does not.
    """
