"""A Flower grid that stays in this process, and whose deliveries a test can spoil."""

import itertools

from flwr.app import Context, Error, Message, RecordDict

from mivfl_flwr.party.app import app as party_app

# A deployed node must ignore all of these.
RUN_CONFIG = {"parties": "bank", "data": "elsewhere.csv", "out": "elsewhere", "id": "debt"}
RUN_CONFIG["files"] = '{"telco": {"policy": "elsewhere.toml"}}'


class Clock:
    """Time that passes only by sleeping, and at once."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class Grid:
    """Deployed nodes, each a node config with our ClientApp or else with its own "app"."""

    def __init__(self, node_configs):
        self.nodes = dict(enumerate(node_configs, 10))
        self.sent = []
        self.spoil = lambda message, reply: [reply]
        self._ids, self._replies = itertools.count(), []

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        for message in messages:
            message.metadata.__dict__["_message_id"] = f"m{next(self._ids)}"
            self.sent.append(message)
            self._replies += self.spoil(message, self.handle(message))
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        replies, self._replies = self._replies, []
        return replies[::-1]

    def send_and_receive(self, messages, timeout):
        return self.pull_messages(self.push_messages(messages))

    def handle(self, message):
        node = message.metadata.dst_node_id
        config = dict(self.nodes[node])
        app = config.pop("app", party_app)
        try:
            return app(message, Context(1, node, config, RecordDict(), RUN_CONFIG))
        except Exception as error:
            return Message(Error(2, f"{type(error)}:<'{error}'>"), reply_to=message)

    def types(self, node=None):
        return [
            m.metadata.message_type for m in self.sent if node in (None, m.metadata.dst_node_id)
        ]
