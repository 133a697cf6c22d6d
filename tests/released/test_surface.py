"""Every name, argument, flag, key and output column of each release is still there."""

from pathlib import Path

import pytest

from tests.released import surface


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    outputs = surface.outputs(tmp_path_factory.mktemp("surface"))
    return {*surface.python(), *surface.commands(), *outputs}


@pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda p: p.stem
)
def test_nothing_that_was_released_is_gone(today, release):
    assert sorted(set(release.read_text().splitlines()) - today) == []
