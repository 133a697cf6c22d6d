"""Flags that several commands share. Some are derived from the classes that they fill."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import typer
from pydantic import BaseModel

from mivfl_flwr.config.files import LABELS, FileOptions
from mivfl_flwr.config.locations import absolute
from mivfl_flwr.config.reading import COLUMN_LISTS, DIRECTIONS, NAMED_LISTS, Reading
from mivfl_flwr.config.settings import DEFAULT_ID, Settings, as_list, check_party_names
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.registry import METHODS
from simulations.engines import Engine
from simulations.engines.resources import Resources

# These differ by party.
ON_COLUMNS = (*COLUMN_LISTS, *DIRECTIONS, *NAMED_LISTS, "changeable", "text", "time")

Parties = Annotated[
    list[str],
    typer.Option("--party", metavar="NAME=FILE", help="A party's file or URL. Repeat for each."),
]
LabelFile = Annotated[
    str, typer.Option(metavar="FILE", help="The file, or database URL, with IDs and labels.")
]
Out = Annotated[Path, typer.Option(help="A new folder for the output.")]
RunFolder = Annotated[Path, typer.Argument(help="A folder that `train` or `explain` wrote.")]
Target = Annotated[str, typer.Option(metavar="COLUMN", help="The label column.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output in --out.")]
PublicData = Annotated[
    Path, typer.Option(help="The folder of public data. Missing files are fetched into it.")
]
Quick = Annotated[bool, typer.Option("--quick", help="Few rows and steps, one seed.")]
EngineFlag = Annotated[
    Engine, typer.Option(help="`local` runs in this process, `simulation` on Flower and Ray.")
]


def party_files(flags: list[str]) -> dict[str, Any]:
    """Turn NAME=FILE flags into the `parties` and `data` of a run config."""
    pairs = [flag.partition("=") for flag in flags]
    for flag, (name, _, file) in zip(flags, pairs, strict=True):
        if "://" in name:  # it may hold a password
            raise MIVFLError("Write --party as NAME=URL, such as bank=sqlite:///bank.db.")
        if not file:
            raise MIVFLError(f"Write --party as NAME=FILE, such as bank=bank.csv, not {flag!r}.")
    return {
        "parties": check_party_names(name for name, _, _ in pairs),
        "data": [absolute(file) for _, _, file in pairs],
    }


@dataclass(frozen=True)
class FileFlags:
    """The flags that say how to read files. Each value is for all, or as NAME=VALUE for one."""

    values: dict[str, list[str]]

    def by_file(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return each named file's options, as the `files` of a run config."""
        files: dict[str, dict[str, Any]] = {name: {} for name in names}
        for key, values in self.values.items():
            flag = "--" + key.replace("_", "-")
            for value in sorted(values, key=lambda value: "=" in value):  # the general ones first
                name, equals, own = value.partition("=")
                if equals and name in names:
                    _set(files[name], key, own)
                elif key in ON_COLUMNS and len(set(names) - {LABELS}) > 1:
                    raise MIVFLError(
                        f"Say whose column it is: {flag} NAME=COLUMN, with one of {names}."
                    )
                elif equals and name and len(names) > 1:
                    raise MIVFLError(f"{flag} names {name!r}, which is not one of {names}.")
                else:
                    for options in files.values():
                        _set(options, key, value)
        return files

    def for_one_file(self, *defaults: dict[str, Any]) -> FileOptions:
        return FileOptions.of(*defaults, self.by_file(["file"])["file"])


def _set(options: dict[str, Any], key: str, value: str) -> None:
    if key in ("policy", "reasons") or (key == "network" and ".py:" in value):
        value = str(Path(value).expanduser().absolute())
    if key in NAMED_LISTS:
        options[key] = [*options.get(key, []), value]
        return
    listed = key in (*COLUMN_LISTS, *DIRECTIONS, "missing", "aggregate", "changeable")
    options[key] = [*options.get(key, []), *as_list(value)] if listed else value


Command = Callable[..., None]


def with_flags(
    argument: str, build: Callable[..., object], panel: str, flags: dict[str, tuple[Any, Any, Any]]
) -> Callable[[Command], Command]:
    """Replace one argument of a command by flags, each given as (type, default, help)."""

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.name != argument]
        taken = {parameter.name for parameter in own}  # such as `split`'s argument TABLE
        keys = {name: f"{name}_flag" if name in taken else name for name in flags}

        @wraps(command)
        def wrapper(**given: Any) -> None:
            value = build(**{name: given.pop(key) for name, key in keys.items()})
            command(**given, **{argument: value})

        def flag(name: str, text: str) -> Any:
            spelling = [f"--{name}"] if name in taken else []
            return typer.Option(*spelling, help=text, rich_help_panel=panel)

        derived = [
            inspect.Parameter(
                keys[name],
                inspect.Parameter.KEYWORD_ONLY,
                default=default,
                annotation=Annotated[kind, flag(name, text)],
            )
            for name, (kind, default, text) in flags.items()
        ]
        wrapper.__signature__ = inspect.Signature(own + derived)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in own + derived}
        return wrapper

    return decorate


def _with_fields(model: type[BaseModel]) -> Callable[[Command], Command]:
    """Give each field a flag. A list's flag may be repeated, and a number or word is text."""
    fields = model.model_fields
    lists = [name for name, field in fields.items() if get_origin(field.annotation) is tuple]
    flags: dict[str, tuple[Any, Any, Any]]
    flags = {name: (f.annotation, f.default, f.description) for name, f in fields.items()}
    flags |= {name: (list[str] | None, None, fields[name].description) for name in lists}
    kinds = {"label_epsilon": str | None, "method": Literal[*METHODS]}
    flags |= {name: (kind, *flags[name][1:]) for name, kind in kinds.items() if name in flags}

    def build(**given: Any) -> BaseModel:
        items = {n: [item for value in given[n] or () for item in as_list(value)] for n in lists}
        return model(**given | items)

    return with_flags(model.__name__.lower(), build, model.__name__, flags)


with_settings = _with_fields(Settings)
with_resources = _with_fields(Resources)
with_file_flags = with_flags(
    "files",
    lambda **values: FileFlags({key: value for key, value in values.items() if value}),
    "Reading files: VALUE for all, or NAME=VALUE for one party or `labels`",
    {
        name: (list[str] | None, None, text)
        for name, text in (
            ("id", f"The ID column, or several with commas between. Default: `{DEFAULT_ID}`."),
            ("policy", "A party's policy file."),
            ("network", "A party's own torch module, as MODULE:NAME or FILE.py:NAME."),
            *((name, field.description) for name, field in Reading.model_fields.items()),
        )
    },
)
