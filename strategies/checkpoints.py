"""Keep a training job's state on disk, so that a new run can go on from it."""

from logging import INFO
from pathlib import Path

from flwr.common import log

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.notes import info
from mivfl_flwr.server.jobs.training import Training
from mivfl_flwr.server.state import State


class Checkpoint:
    """One file, named after the labels, parties and settings. Only the same job finds it."""

    def __init__(self, folder: Path, job: Training) -> None:
        self._job = job
        self._path = folder / f".mivfl-{job.fingerprint()}.checkpoint"

    def resume(self) -> None:
        """Take up an interrupted run's state, if there is one."""
        if not self._path.exists():
            return
        if (state := State.load(self._path)).step:
            self._job.resume(state)
            log(INFO, "Resuming model %s after step %d", state.model.id, state.step)
        else:
            text = (
                f"Model {state.model.id} was begun under an earlier release, whose scorecard "
                "trained otherwise, so the job starts again. Parties can purge that model."
            )
            self._job.state.notes.append(info("checkpoint", text))

    def store(self) -> None:
        """Save the state, from when the parties have some until the last step.

        A run that resumes thus always hears from them, and notices if their files changed.
        """
        if self._job.state.model.columns and not self._job.done:
            try:
                self._job.state.save(self._path)
            except OSError as error:
                raise MIVFLError(f"Cannot write {self._path}: {error.strerror}.") from None

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
