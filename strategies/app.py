"""The ServerApp: run the job that the run config asks for, and write its output."""

from logging import INFO, WARNING

from flwr.app import Context
from flwr.common import log
from flwr.serverapp import Grid, ServerApp

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io import folders
from mivfl_flwr.server.jobs.dispatch import job_for

from .strategy import MIVFLStrategy

SIMULATED_WAIT = 60.0  # seconds: simulated nodes are all there from the start

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Train or explain."""
    config = RunConfig.read(context.run_config)
    job, out = job_for(config), config.destination(context.run_id).resolve()
    if config.is_simulated or config.scores:
        # Simulated parties keep their state in this same draft, which they find by the run's ID.
        wait = config.wait or (SIMULATED_WAIT if config.is_simulated else None)
        strategy = MIVFLStrategy._for_job(job, wait)
        with folders.drafted(
            out, job.contents, overwrite=config.overwrite, token=context.run_id
        ) as draft:
            job.stream_to(draft)
            result = strategy.start(grid, timeout=config.timeout)
            job.write(draft)
    else:
        folders.check_free(out, job.contents, config.overwrite)
        folders.check_writable(out.parent)
        strategy = MIVFLStrategy._for_job(job, config.wait, out.parent, config.resume)
        result = strategy.start(grid, timeout=config.timeout)
        result.save(out, overwrite=config.overwrite)
    for predictor, scores in result.metrics.get("test", {}).items():
        figures = (f"{name} {value:.4f}" for name, value in scores.items() if value is not None)
        log(INFO, "Test scores, %s: %s", predictor, ", ".join(figures))
    if config.action == "dry-run":
        log(INFO, "Rows: %s. By party: %s", result.metrics["rows"], result.metrics["parties"])
        for party in job.state.model.parties:
            names = [column.name for column in job.state.model.columns if column.party == party]
            log(INFO, "Columns of %r: %s", party, names)
    for warning in result.metrics.get("evidence", {}).get("warnings", []):
        log(WARNING, "%s", warning["text"])
    log(INFO, "Results are in %s", out)
