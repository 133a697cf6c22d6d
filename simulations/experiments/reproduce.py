"""Run an experiment, then print and save its tables and pictures."""

import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import write_atomically
from mivfl_flwr.report import terminal
from simulations.experiments.assurance import catalogue as assurance
from simulations.experiments.isi_paper import catalogue as isi_paper
from simulations.experiments.lab import Lab, Seeds
from simulations.experiments.mivfl_paper import catalogue as mivfl_paper
from simulations.experiments.mivfl_paper import media
from simulations.experiments.tables import Picture, ResultTable

EXPERIMENTS: dict[str, Callable[[Seeds], Sequence[ResultTable | Picture]]] = {
    **mivfl_paper.EXPERIMENTS,
    **isi_paper.EXPERIMENTS,
    **assurance.EXPERIMENTS,
}


def reproduce(name: str, lab: Lab, trials: int | None = None) -> None:
    """Write an experiment's files to the lab's folder, running only unfinished trials."""
    if name in media.CASES:
        media.reproduce(name, lab)
        return
    if name not in EXPERIMENTS:
        names = ", ".join([*EXPERIMENTS, *media.CASES])
        raise MIVFLError(f"There is no experiment {name!r}. Choose from {names}.")
    if lab.resources:
        lab.resources.check()
    outputs = EXPERIMENTS[name](lambda usual: range(trials or (1 if lab.quick else usual)))
    conduct(name, outputs, lab)


def conduct(name: str, outputs: Sequence[ResultTable | Picture], lab: Lab) -> None:
    """Run the trials behind some tables and pictures, and publish those under a name."""
    with terminal.progress_bars() as report:
        lab.complete([trial for output in outputs for trial in output.trials()], report)

    stem = lab.out / (f"{name}-quick" if lab.quick else name)
    if tables := [output for output in outputs if isinstance(output, ResultTable)]:
        _publish(name, tables, lab, stem)
    for picture in (output for output in outputs if isinstance(output, Picture)):
        picture.figure(lab).savefig(image := io.BytesIO(), format="png", dpi=120)
        write_atomically(Path(f"{stem}{picture.letter}.png"), image.getvalue())
        terminal.say(f"Drew {stem}{picture.letter}.png")
    if lab.quick:
        terminal.say("Quick mode only checks that all runs. Its figures mean little.", "yellow")


def _publish(name: str, tables: list[ResultTable], lab: Lab, stem: Path) -> None:
    lines = []
    for table in tables:
        header, rows = ["", *table.columns], table.as_text(lab)
        terminal.show(table.title, header, rows)
        grid = [header, ["---"] * len(header), *rows]
        lines += [f"**{table.title}**", "", *(f"| {' | '.join(row)} |" for row in grid), ""]
    record = {"experiment": name, "quick": lab.quick, "tables": [s.as_json(lab) for s in tables]}
    write_atomically(stem.with_suffix(".json"), json.dumps(record, indent=1).encode())
    write_atomically(stem.with_suffix(".md"), "\n".join(lines).encode())
    terminal.say("\nFigures with ± are means and standard deviations over seeds; others ran once.")
    terminal.say(f"The tables are in {stem}.json and {stem}.md")
