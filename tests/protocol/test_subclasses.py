"""What a subclass of the strategy returns takes effect, or is refused by name."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord

from mivfl_flwr import MIVFLError, Settings
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.protocol import transport
from strategies import MIVFLStrategy
from tests.grid import Grid
from tests.support import DEPLOYED, assert_same, example, lenders

pytestmark = pytest.mark.usefixtures("inside_a_run")


def documented(name):
    exec(example(f"class {name}("), names := {})
    names["random"] = np.random.default_rng(0)
    return names[name]


def run(kind, grid):
    federation = lenders()
    return kind(federation.labels, "y", federation.tables, settings=Settings(**DEPLOYED)).start(
        grid
    )


def test_each_rounds_stage_and_metrics_reach_the_log_and_the_result(nodes, caplog, capsys):
    with caplog.at_level("INFO", "flwr"):
        result = run(documented("Timed"), Grid(nodes))
    assert list(result.stages) == list(range(1, result.metrics["round_trips"] + 1))
    assert "Round 1: Aligning rows" in capsys.readouterr().out
    assert all("seconds" in metrics for metrics in result.train_metrics_clientapp.values())
    key = "all_features.validation_loss"
    turn, metrics = next(pair for pair in result.train_metrics_clientapp.items() if key in pair[1])
    assert f"{result.stages[turn]} [1/" in caplog.text
    assert f"'{key}': {metrics[key]}" in caplog.text
    (scores,) = result.evaluate_metrics_clientapp.values()
    assert scores["all_features.auroc"] == result.metrics["test"]["all_features"]["auroc"]


def told(grid, node):
    """Return the joint predictor's part of each message to a node, once its logits vary."""
    sent = (message.content for message in grid.sent if message.metadata.dst_node_id == node)
    packets = (transport.from_content(transport.REQUEST, content)[0] for content in sent)
    requests = (m.Instruction.unpack(packet).request for packet in packets)
    parts = (r.predictors.get(m.ALL) for r in requests if r.kind == "train")
    return [part for part in parts if part and part.feedback.logits.std() > 0.01]


def test_noise_on_the_feedback_reaches_the_parties_and_is_not_redrawn(nodes):
    plain_grid, grid, lose = Grid(nodes), Grid(nodes), iter([True])
    grid.spoil = lambda message, reply: [] if told(grid, 10) and next(lose, False) else [reply]
    plain, result = run(MIVFLStrategy, plain_grid), run(documented("NoisyFeedback"), grid)
    (first, again), clear = told(grid, 10)[:2], told(plain_grid, 10)[0]
    for step in ("feedback", "newton"):
        blurred, true = getattr(first, step).logits, getattr(clear, step).logits
        assert np.std(blurred - true) == pytest.approx(true.std(), rel=0.2)
        np.testing.assert_array_equal(blurred, getattr(again, step).logits)
    assert not result.predictions.equals(plain.predictions)
    assert result.metrics["test"]["all_features"]["auroc"] > 0.7


def test_new_messages_are_sent_and_a_reply_that_is_held_back_is_asked_for_again(nodes, undisturbed):
    class Meddling(MIVFLStrategy):
        def configure_evaluate(self, *arguments):
            return [
                Message(old.content, old.metadata.dst_node_id, old.metadata.message_type, ttl=77)
                for old in super().configure_evaluate(*arguments)
            ]

        def aggregate_train(self, server_round, replies):
            return super().aggregate_train(server_round, replies[server_round == 3 :])

        def aggregate_evaluate(self, server_round, replies):
            super().aggregate_evaluate(server_round, replies)
            return MetricRecord({"replies": len(replies)})

    result = run(Meddling, grid := Grid(nodes))
    assert_same(result, undisturbed)
    assert grid.sent[-1].metadata.ttl == 77
    trips = undisturbed.metrics["round_trips"]
    assert result.metrics["round_trips"] == trips + 2  # and a roll call
    assert {metrics["replies"] for metrics in result.evaluate_metrics_clientapp.values()} == {3}


def zeroed(arrays):
    for name, array in (arrays or {}).items():
        arrays[name] = Array(0 * array.numpy())
    return arrays


OTHER = ArrayRecord([np.ones(1)])


@pytest.mark.parametrize(
    ("method", "override", "cause"),
    [
        ("configure_train", lambda base, *given: base(*given)[1:], "one message for each node"),
        ("configure_train", lambda base, *given: [], "one message for each node"),
        ("configure_evaluate", lambda base, *given: base(*given) * 2, "one message for each node"),
        (
            "configure_train",
            lambda base, n, a, _, g: base(n, a, ConfigRecord({"lr": 1}), g),
            "config",
        ),
        ("configure_evaluate", lambda base, n, _, c, g: base(n, OTHER, c, g), "other arrays"),
        ("aggregate_train", lambda base, *given: (zeroed(base(*given)[0]), None), "the arrays"),
        ("aggregate_train", lambda base, *given: base(*given)[1], "a pair"),
        ("aggregate_train", lambda base, *given: (base(*given)[0], {"a": 1}), "MetricRecord"),
        ("aggregate_train", lambda base, *given: (None, None), "pass the replies on"),
        ("aggregate_evaluate", lambda base, *given: None, "pass the replies on"),
        ("configure_request", lambda base, *given: None, "a request of the kind"),
    ],
)
def test_what_cannot_take_effect_is_refused_by_name(nodes, method, override, cause):
    def overridden(self, *given):
        return override(getattr(super(kind, self), method), *given)

    kind = type("Subclass", (MIVFLStrategy,), {method: overridden})
    with pytest.raises(MIVFLError, match=f"^{method} .*{cause}"):
        run(kind, Grid(nodes))
