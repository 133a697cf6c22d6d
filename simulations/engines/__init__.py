"""Ways to run a job with every party simulated."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mivfl_flwr import folders
from mivfl_flwr.config import RunConfig
from mivfl_flwr.errors import PartyError
from simulations.engines.resources import Resources

if TYPE_CHECKING:
    from strategies.job import Progress

Engine = Literal["local", "simulation"]


@contextmanager
def running(
    config: RunConfig,
    out: Path,
    engine: Engine,
    resources: Resources,
    report: "Callable[[Progress], None]",
    contents: str | None = None,
) -> Iterator[Path]:
    """Train or explain, and yield the draft of `out`, which appears only if all succeeds.

    `contents` is the pattern of the files in it, if the caller adds some.
    """
    from simulations.engines import flower, local  # torch is slow to import, and --help is not
    from strategies.dispatch import job_for

    resources.check()
    job = job_for(config)
    for party, file in zip(config.party_names(), config.data, strict=True):
        if not file.exists():
            raise PartyError(party, f"{file} does not exist. Check the path.")
    with folders.drafted(out, contents or job.contents, overwrite=config.overwrite) as draft:
        if engine == "local":
            local.run(job, config, draft, report)
        else:
            flower.run(config, draft, resources, report)
        yield draft
