"""Turn a run config into the job that it asks for."""

from mivfl_flwr.config.files import LABELS
from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.config.settings import DEFAULT_ID, DEPLOYED_ALIGNMENT, Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.partition import DEMO_SETTINGS, DEMO_TARGET, demo_tables
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.tables.table import read_list
from mivfl_flwr.server.jobs.explaining import Explaining
from mivfl_flwr.server.jobs.job import Job
from mivfl_flwr.server.jobs.training import DryRun, Training
from mivfl_flwr.server.jobs.what_if import WhatIf
from mivfl_flwr.server.jobs.worth import Worth
from mivfl_flwr.server.labels.dates import read_dates
from mivfl_flwr.server.model import load_model


def job_for(config: RunConfig) -> Job:
    if config.scores:
        return _explaining(config)
    if config.toward is not None:
        raise MIVFLError("`toward` is for explaining. Train first, then set action='explain'.")
    settings, parties = config.settings, config.party_names()
    labels: Source | None = config.labels
    target, file = config.target, config.file(LABELS)
    if config.is_demo:
        labels, target = demo_tables(len(parties))[0], DEMO_TARGET
        settings = Settings(**DEMO_SETTINGS | settings.model_dump(exclude_unset=True))
    if labels is None or target is None:
        raise MIVFLError("To train, set `labels` to the label file and `target` to its column.")
    if config.action == "dry-run":
        return DryRun(config, labels, target)
    deployed = not config.is_simulated
    job = (Worth if config.action == "worth" else Training)(
        labels, target, parties, file.id, settings, config.dataset, file.reading, deployed=deployed
    )
    job.state.model.files = {name: config.file(name).saved() for name in (LABELS, *parties)}
    return job


def _explaining(config: RunConfig) -> Explaining:
    if config.model is None:
        raise MIVFLError("To explain, set `model` to the folder that training wrote.")
    model, file = load_model(config.model), config.file(LABELS)
    usual = model.settings.alignment if config.is_simulated else DEPLOYED_ALIGNMENT
    ids = dates = later = None
    if config.ids:
        table, ids = read_list(config.ids, file.id or DEFAULT_ID, file.reading)
        if (as_of := model.settings.as_of) and table.has(as_of):
            dates = read_dates(table, as_of, ids)
    if config.labels:
        name = config.target or model.target.name
        later = model.outcomes(config.labels, config.settings, name, file)
    return (WhatIf if config.action == "what-if" else Explaining)(
        model,
        ids,
        config.settings.k,
        config.dataset,
        alignment=config.settings.alignment or usual,
        parties=config.parties or None,
        toward=config.toward,
        outcomes=later,
        settings=config.settings,
        dates=dates,
    )
