"""Write a Flower app that holds no code of its own, and points to the installed package."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from mivfl_flwr.config.run import RunConfig
from mivfl_flwr.io import folders

OURS = {"serverapp": "strategies.app:app", "clientapp": "mivfl_flwr.party.app:app"}
README = """\
# {name}

A Flower app for explainable vertical federated learning. Its code is the `mivfl-flwr`
package, which the SuperLink's machine and every party install beforehand. The app lists no
dependencies, so Flower fetches nothing. Do not add `mivfl-flwr`: no package index has it.

Fill in `[tool.flwr.app.config]` in `pyproject.toml`, where `""` means the default, or pass keys:

```bash
flwr run . CONNECTION --stream --run-config \\
  "labels='/srv/labels.csv' target='default' parties='bank,telco'
   out='/srv/runs/first'"
```

With no keys at all it trains on demo data, in a local simulation:

```bash
flwr run . --stream
```
"""


def init(folder: Path) -> None:
    """Write a new app, with every key of the run config at its default."""
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")[:30]
    name = name if name[:1].isalpha() else "mivfl-app"
    with folders.drafted(folder, contents="") as draft:
        write_project(draft, name, dict.fromkeys(RunConfig().flat(), ""))
        (draft / "README.md").write_text(README.format(name=name), encoding="utf-8")


def write_project(folder: Path, name: str, config: Mapping[str, Any]) -> None:
    """Write an app's `pyproject.toml`. Users' text stays TOML text."""
    project = {
        "name": name,
        "version": "1.0.0",
        "description": "Explainable vertical federated learning",
        "license": "Apache-2.0",
        "dependencies": [],  # Flower would fetch "mivfl-flwr" from an index, where it is not ours
    }
    app = {"publisher": "mivfl", "components": OURS, "config": config}
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(text, encoding="utf-8")
