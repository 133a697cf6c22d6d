"""The commands that the docs tell their readers to type."""

import re
import shlex
from string import Template

from tests.support import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def commands(page):
    """Yield each command's words, with the page's variables filled in."""
    variables = {}
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        if assignment := re.fullmatch(r'([A-Z]+)="(.*)"', line):
            variables[assignment[1]] = assignment[2]
        elif line:
            yield shlex.split(Template(line).substitute(variables), comments=True)
