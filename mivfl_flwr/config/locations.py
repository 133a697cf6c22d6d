"""Where a table lies: a path, or a database's URL, which `Path` would mangle."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from mivfl_flwr.errors import MIVFLError

_URL = re.compile(r"\s*[A-Za-z][\w+]+://")
_RELATIVE_SQLITE = re.compile(r"(sqlite[\w+]*:///)(?!file:|:memory:)([^?]+)(.*)")
_MANGLED = re.compile(r"[A-Za-z][\w+]+:[/\\].*(@|password=|pwd=)", re.IGNORECASE)


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def absolute(location: str | Path) -> str | Path:
    """Return a location that means the same from any working folder.

    >>> absolute("postgresql://db/loans"), absolute("sqlite:////srv/a.db")
    ('postgresql://db/loans', 'sqlite:////srv/a.db')
    """
    if not is_url(location):
        refuse_mangled(location)
        return Path(location).expanduser().absolute()
    found = _RELATIVE_SQLITE.fullmatch(str(location))
    return f"{found[1]}{Path(found[2]).absolute()}{found[3]}" if found else location


def refuse_mangled(path: str | Path) -> None:
    """Refuse a URL that was taken for a path, before an error can quote its password."""
    if _MANGLED.search(str(path)) and not Path(path).exists():
        raise MIVFLError("A database's URL stands where a file is expected, or lacks its `//`.")


def _located(value: Any) -> str | Path:
    if not isinstance(value, str | Path | int):
        raise ValueError("is not a path or a URL")
    if is_url(value):
        return str(value)
    refuse_mangled(str(value))
    return Path(str(value))


Location = Annotated[str | Path, PlainValidator(_located), PlainSerializer(str)]
