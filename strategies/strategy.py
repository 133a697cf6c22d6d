"""MI-VFL as a Flower strategy."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from logging import INFO
from pathlib import Path
from typing import Any, Self

import pandas as pd
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from mivfl_flwr.config.reading import Reading
from mivfl_flwr.config.settings import (
    DEFAULT_ID,
    DEFAULT_TIMEOUT,
    DEFAULT_WAIT,
    DEPLOYED_ALIGNMENT,
    Alignment,
    Settings,
)
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.sources import Source
from mivfl_flwr.own_parts import HeadNetwork, MaskSampler
from mivfl_flwr.protocol.messages import ALL, Request
from mivfl_flwr.records import Packet
from mivfl_flwr.report.views import Views
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.job import Job, rewritten
from mivfl_flwr.server.jobs.training import Training
from mivfl_flwr.server.labels.dates import AsOf
from mivfl_flwr.server.model import load_model

from .checkpoints import Checkpoint
from .retries import StepSender

READ_ONLY = "They are the server's head, which fits the parties' networks and can only be read."


@dataclass(repr=False, kw_only=True)
class MIVFLResult(Result, Views):
    """Flower's `Result`, whose arrays are the server's head, with the run's tables."""

    stages: dict[int, str]  # what each round was for
    predictions: pd.DataFrame
    explanations: pd.DataFrame
    metrics: dict[str, Any]
    _job: Job = field(compare=False)
    _checkpoint: Checkpoint | None = field(compare=False)

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the output files, and after training the server's model, to a new folder."""
        with folders.drafted(Path(out), self._job.contents, overwrite=overwrite) as draft:
            self._job.write(draft)
        if self._checkpoint:
            self._checkpoint.remove()


class MIVFLStrategy(Strategy):
    """Trains one model across parties that hold different columns, and explains it.

    Each Flower round is one exchange with every party. Training uses the `train`
    methods; predicting and explaining use the `evaluate` methods. The work is done by the
    stages in `mivfl_flwr`. The paper's three parts are:

    - `server.stages.suppression.SuppressSharedColumns`: a shared column counts once.
    - `methods.fast.server.aggregation.VerticalAggregation` joins the parties' outputs.
    - `methods.fast.server.selection.GlobalGumbelTopK` draws k of all parties' columns for a row.

    A subclass may override `configure_request`, and Flower's four `configure` and `aggregate`
    methods. What they return takes effect, or is refused. See docs/extending.md.

    Args:
        labels: A file, a DataFrame or a flwr-datasets partition that holds the target.
        target: The name of the label column.
        parties: The names of the parties, as their `PartyClient`s give them.
        id_column: The name of the ID column in `labels`. None aligns rows by position.
        settings: How to train. Its `label_epsilon` must be set, to a number or to "off".
        reading: Options for what the label table does not make plain.
        dataset: The name of a data set that each party declared, if not its usual one.
        wait: Seconds for a party's node to appear, or to come back. Default: 600, or
            the timeout of `start` if that is less.
        checkpoints: A folder in which to keep the state until the result is saved. The
            same job, started again, goes on from there unless `resume` is false.
        head_network: Builds your own module, to join the parties' embeddings.
        mask_sampler: Your own draw of k columns for each training row.
    """

    def __init__(
        self,
        labels: Source,
        target: str,
        parties: Iterable[str | int],
        *,
        id_column: str | None = DEFAULT_ID,
        settings: Settings | None = None,
        reading: Reading | None = None,
        dataset: str | None = None,
        wait: float | None = None,
        checkpoints: str | Path | None = None,
        resume: bool = True,
        head_network: HeadNetwork | None = None,
        mask_sampler: MaskSampler | None = None,
    ) -> None:
        job = Training(
            labels,
            target,
            parties,
            id_column,
            settings or Settings(),
            dataset,
            reading,
            deployed=True,
            head_network=head_network,
            mask_sampler=mask_sampler,
        )
        self._adopt(job, wait, checkpoints, resume)

    @classmethod
    def from_run(
        cls,
        run: str | Path,
        *,
        ids: Iterable[object] | None = None,
        k: int | None = None,
        dataset: str | None = None,
        toward: str | int | None = None,
        labels: Source | None = None,
        as_of: AsOf | None = None,
        parties: Iterable[str | int] | None = None,
        alignment: Alignment = DEPLOYED_ALIGNMENT,
        wait: float | None = None,
        head_network: HeadNetwork | None = None,
    ) -> Self:
        """Return a strategy that explains `ids` with a saved model.

        With plain alignment, or by position, no `ids` means all common rows. `toward` asks for
        reasons for one outcome, `labels` scores the result, and `parties` names those present.
        `as_of` is one date, or dates by ID. A model trained with a `head_network` needs it again.
        """
        model = load_model(run).with_head(head_network)
        job = Explaining(
            model,
            ids,
            k,
            dataset,
            alignment=Settings(alignment=alignment).alignment,
            parties=parties,
            toward=toward,
            outcomes=None if labels is None else model.outcomes(labels),
            dates=model.dates(as_of),
        )
        return cls._for_job(job, wait)

    @classmethod
    def _for_job(
        cls, job: Job, wait: float | None, checkpoints: Path | None = None, resume: bool = True
    ) -> Self:
        strategy = cls.__new__(cls)
        strategy._adopt(job, wait, checkpoints, resume)
        return strategy

    def _adopt(
        self, job: Job, wait: float | None, checkpoints: str | Path | None, resume: bool
    ) -> None:
        self._job, self._started, self._checkpoint = job, False, None
        if checkpoints is not None and isinstance(job, Training):
            self._checkpoint = Checkpoint(Path(checkpoints), job)
            if resume:
                self._checkpoint.resume()
        self._wait, self._sender = wait, StepSender(job, wait or DEFAULT_WAIT)
        self._latest_head: dict[str, bytes] = {}  # as `aggregate_train` last returned it

    @property
    def stage(self) -> str:
        """What the next exchange is for, such as "Aligning rows"."""
        return "Finished" if self._job.done else self._job.stage.title

    def summary(self) -> None:
        """Log the parties and the settings."""
        model = self._job.state.model
        log(INFO, "\t├── Model: %s", model.id)
        log(INFO, "\t├── Parties: %s", ", ".join(self._job.state.present))
        log(INFO, "\t├── Target: %r (%s)", model.target.name, model.target.task)
        log(INFO, "\t└── Settings: %s", model.settings)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> MIVFLResult:
        """Run to the end, waiting up to `timeout` seconds for each reply.

        The base class's other arguments concern averaged weights, and are refused.
        """
        if initial_arrays or train_config or evaluate_config or evaluate_fn:
            raise MIVFLError(
                "MI-VFL has no global weights to start from or evaluate, and sends no config. "
                "Leave out initial_arrays, train_config, evaluate_config and evaluate_fn."
            )
        if num_rounds is not None:
            raise MIVFLError("Leave out num_rounds, and limit training by Settings(rounds=...).")
        if self._started:
            raise MIVFLError("This strategy has been started before. Make a new one.")
        log(INFO, "Starting %s:", type(self).__name__)
        self.summary()
        self._sender.registry.patience = self._wait or min(DEFAULT_WAIT, timeout)
        history, stages, turn = Result(), {}, 0
        while not self._job.done:
            turn += 1
            stages[turn] = self.stage
            play = self._evaluate_round if self._job.stage.evaluates else self._train_round
            play(turn, grid, timeout, history)
        results = self._job.results()
        self._log_notes()
        return MIVFLResult(
            arrays=self._head(),
            stages=stages,
            train_metrics_clientapp=history.train_metrics_clientapp,
            evaluate_metrics_clientapp=history.evaluate_metrics_clientapp,
            evaluate_metrics_serverapp={turn: _flat(results.metrics.get("test", {}))},
            predictions=results.predictions,
            explanations=results.explanations,
            metrics=results.metrics,
            _job=self._job,
            _checkpoint=self._checkpoint,
        )

    def configure_request(self, party: str, request: Request) -> Request:
        """Return what to ask of a party. Override this to read or change requests.

        It is called once for each step after the first, which goes to nodes yet unknown. A step
        that is sent again keeps its request. The arrays are copies, and may be changed in place.
        """
        return request

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return the next step's messages, unless training is over."""
        training = not self._job.done and not self._job.stage.evaluates
        self._refuse_arguments("configure_train", arrays, config)
        return self._configure(MessageType.TRAIN, server_round, grid) if training else []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Join the parties' replies. Return the head, and any new validation losses."""
        before = {name: len(losses) for name, losses in self._job.state.training.losses.items()}
        self._aggregate(replies)
        latest = {
            name: {"validation_loss": losses[-1]}
            for name, losses in self._job.state.training.losses.items()
            if len(losses) > before.get(name, 0)
        }
        self._latest_head = _contents(head := self._head())
        return head or None, _flat(latest) or None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return the next step's messages, once it is time to predict and explain."""
        evaluating = not self._job.done and self._job.stage.evaluates
        self._refuse_arguments("configure_evaluate", arrays, config)
        return self._configure(MessageType.EVALUATE, server_round, grid) if evaluating else []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Join the parties' replies. After the last step of training, return test scores."""
        if self._aggregate(replies) and self._job.done:
            return _flat(self._job.results().metrics.get("test", {})) or None
        return None

    def _train_round(self, turn: int, grid: Grid, timeout: float, history: Result) -> None:
        messages = self.configure_train(turn, history.arrays, ConfigRecord(), grid)
        replies = self._send("configure_train", messages, grid, timeout)
        returned = self.aggregate_train(turn, replies)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise MIVFLError("aggregate_train must return a pair: the arrays and the metrics.")
        arrays, metrics = returned
        self._record("aggregate_train", turn, metrics, history.train_metrics_clientapp)
        if arrays is not None:
            if _contents(arrays) != self._latest_head:
                raise MIVFLError(f"aggregate_train changed the arrays. {READ_ONLY}")
            history.arrays = arrays

    def _evaluate_round(self, turn: int, grid: Grid, timeout: float, history: Result) -> None:
        messages = self.configure_evaluate(turn, history.arrays, ConfigRecord(), grid)
        replies = self._send("configure_evaluate", messages, grid, timeout)
        metrics = self.aggregate_evaluate(turn, replies)
        self._record("aggregate_evaluate", turn, metrics, history.evaluate_metrics_clientapp)

    def _send(
        self, method: str, returned: Iterable[Message] | None, grid: Grid, timeout: float
    ) -> list[Message]:
        if not self._sender.replace(messages := list(returned or ())):
            raise MIVFLError(
                f"{method} must return one message for each node that super().{method} addresses: "
                "every party holds its own columns, so none can be left out of a round or added."
            )
        return self._sender.send(grid, messages, timeout)

    def _record(
        self, method: str, turn: int, metrics: object, history: dict[int, MetricRecord]
    ) -> None:
        if self._sender.waiting:
            raise MIVFLError(f"{method} must pass the replies on to super().{method}.")
        if not isinstance(metrics, MetricRecord | None):
            raise MIVFLError(f"{method} must return its metrics as a MetricRecord, or None.")
        if metrics:
            history[turn] = metrics
            log(INFO, "\t└──> Round %d: %s", turn, dict(metrics))

    def _refuse_arguments(self, method: str, arrays: ArrayRecord, config: ConfigRecord) -> None:
        if config:
            raise MIVFLError(
                f"{method} was given a config, which no party reads. Override configure_request."
            )
        if arrays and _contents(arrays) != self._latest_head:
            raise MIVFLError(f"{method} was given other arrays than the last round's. {READ_ONLY}")

    def _instructions(self) -> dict[str, Packet]:
        return rewritten(self._job.instructions(), self.configure_request, "configure_request")

    def _configure(self, category: str, server_round: int, grid: Grid) -> list[Message]:
        self._started = True
        self._log_notes()  # before the step that they warn of
        return self._sender.messages(grid, category, str(server_round), self._instructions)

    def _log_notes(self) -> None:
        for note in self._job.new_notes():
            log(note.log_level, "%s", note)

    def _aggregate(self, replies: Iterable[Message]) -> bool:
        """Pass the replies to the job, and say whether it moved on."""
        if (answers := self._sender.deliver(replies)) is None:
            return False
        progress = self._job.absorb(answers)
        if self._checkpoint:
            self._checkpoint.store()
        log(INFO, "%s", progress)
        return True

    def _head(self) -> ArrayRecord:
        weights = self._job.state.model.heads.get(ALL, {})
        return ArrayRecord({name: Array(value) for name, value in weights.items()})


def _contents(arrays: ArrayRecord) -> dict[str, bytes]:
    return {name: array.data for name, array in arrays.items()}


def _flat(figures: dict[str, dict[str, Any]]) -> MetricRecord:
    return MetricRecord(
        {
            f"{predictor}.{name}": value
            for predictor, scores in figures.items()
            for name, value in scores.items()
            if value is not None
        }
    )
