"""The templates, which keep users' text as text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mivfl_flwr.report import wording

# The templates end in .md because a Flower app's bundle takes no .html, .css or .js.
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["wording"] = wording
_TEMPLATES.filters |= {
    "number": wording.number,
    "span": wording.span,
    "percent": wording.percent,
    "counted": "{:,}".format,
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html.md").render(values)
