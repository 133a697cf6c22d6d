"""Ways to run a job with every party simulated."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.errors import PartyError
from mivfl_flwr.io import folders
from mivfl_flwr.progress import OnProgress
from simulations.engines.resources import Resources

Engine = Literal["local", "simulation"]


@contextmanager
def running(
    config: RunConfig,
    out: Path,
    engine: Engine,
    resources: Resources,
    report: OnProgress,
    contents: str | None = None,
) -> Iterator[Path]:
    """Train or explain, and yield the draft of `out`, which appears only if all succeeds.

    `contents` is the pattern of the files in it, if the caller adds some.
    """
    from mivfl_flwr import local  # pandas is slow to import, and --help is not
    from mivfl_flwr.server.jobs.dispatch import job_for
    from simulations.engines import flower

    resources.check()
    job = job_for(config)
    for party, file in zip(config.party_names(), config.data, strict=True):
        if isinstance(file, Path) and not file.exists():
            raise PartyError(party, f"{file} does not exist. Check the path.")
    with folders.drafted(out, contents or job.contents, overwrite=config.overwrite) as draft:
        if engine == "local":
            local.run(job, config, draft, report)
        else:
            flower.run(config, draft, resources, report)
        yield draft
