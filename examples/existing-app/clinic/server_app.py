"""The app's ServerApp."""

import json
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from clinic.task import SITES, load_labels
from mivfl import MIVFLStrategy  # the name `strategies` is taken by this app's own module
from mivfl_flwr import Settings
from strategies import collect_audits

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    out = Path(context.run_config["out"])

    # MI-VFL: these five statements.
    settings = Settings(method="fast", k=3, rounds=5, label_epsilon="off")
    strategy = MIVFLStrategy(
        load_labels(), "benign", range(SITES), id_column=None, settings=settings
    )
    result = strategy.start(grid)
    result.save(out)
    print(result.explanations.head(3))

    out.with_suffix(".audit.json").write_text(json.dumps(collect_audits(grid)))
