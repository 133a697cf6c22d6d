"""List what users' programs can rely on. Run on a release, this writes that release's list."""

import inspect
import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from pydantic import BaseModel

from mivfl.cli import main as cli
from mivfl_flwr.config.run import RunConfig
from tests.support import lenders

MODULES = ("mivfl", "mivfl_flwr", "strategies", "isi", "isi.plots")
MEMBERS = {
    "mivfl.Explanation": "ranking plot to_shap",
    "mivfl.Model": "explain save ranking plot to_shap",
    "strategies.MIVFLResult": "save ranking plot to_shap",
    "strategies.MIVFLStrategy": "from_run start summary configure_train aggregate_train "
    "configure_evaluate aggregate_evaluate",
    "mivfl_flwr.PartyClient": "fit get_properties to_client",
    "isi.ISIClassifier": "fit predict predict_proba importance impact adaptability",
    "isi.ISIRegressor": "fit predict importance impact adaptability",
}
RESULTS = ("Explanation", "Model", "MIVFLResult", "MIVFLError")  # which users never construct


def python():
    """Yield each name, and each argument with its default and any position."""
    for module in map(import_module, MODULES):
        for name in module.__all__:
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if name not in RESULTS:
                yield from arguments(path, thing)
            for member in MEMBERS.get(path, "").split():
                yield from arguments(f"{path}.{member}", getattr(thing, member))


def arguments(path, thing):
    if isinstance(thing, type) and issubclass(thing, BaseModel):
        yield from (f"{path}({name}={f.default!r})" for name, f in thing.model_fields.items())
        return
    parameters = inspect.signature(thing).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    yield f"{path} needs {needed}"
    for place, p in enumerate(parameters):
        position = {p.KEYWORD_ONLY: "*", p.VAR_KEYWORD: "**"}.get(p.kind, place)
        yield f"{path}({position}: {p.name}{'' if p.default is p.empty else f'={p.default!r}'})"


def commands():
    """Yield each command's flags and the words that they take, and each run-config key."""
    for name, command in typer.main.get_command(cli.app).commands.items():
        for parameter in command.params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"mivfl {name} {flag}"
                for choice in getattr(parameter.type, "choices", ()):
                    yield f"mivfl {name} {flag} {choice}"
    yield from (f"config {key}={value!r}" for key, value in RunConfig().flat().items())


def outputs(folder):
    """Yield each output file, its columns in their places, and the keys of its JSON."""
    federation = lenders(300)
    federation.labels["amount"] = np.random.default_rng(1).normal(size=300)  # which draws a warning
    labels, parties = federation.write(folder)
    train = ["train", *labels, *parties, "--rounds=1", "--masked-rounds=1"]
    runs = {
        "classes": [*train, "--absent=score"],
        "amount": [*train, "--target=amount"],
        "later": ["explain", str(folder / "classes"), *parties, *labels],
    }
    for name, flags in runs.items():
        cli.app([*flags, "--out", str(folder / name)], standalone_mode=False)
        for file in sorted((folder / name).iterdir()):
            yield (path := f"{name}/{file.name}")
            if file.suffix == ".csv":
                yield from (f"{path} {i}: {c}" for i, c in enumerate(pd.read_csv(file, nrows=0)))
            elif file.suffix == ".json":
                yield from keys(f"{path} ", json.loads(file.read_text()))


def keys(path, value):
    if isinstance(value, list) and value:
        yield from keys(f"{path}[0]", value[0])
    elif isinstance(value, dict):
        for key in value.keys() - {"telco", "bureau"}:  # one party stands for all
            yield f"{path}.{key}"
            yield from keys(f"{path}.{key}", value[key])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = {*python(), *commands(), *outputs(Path(scratch))}
    Path(sys.argv[1]).write_text("".join(f"{line}\n" for line in sorted(lines)))
