import tomllib
from pathlib import Path

import pytest

import mivfl_flwr
from mivfl_flwr import MIVFLError, Settings
from mivfl_flwr.config.run import RunConfig
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_app_declares_every_key_and_no_default_of_its_own():
    declared = PROJECT["tool"]["flwr"]["app"]["config"]
    assert set(declared) == set(RunConfig().flat())
    assert RunConfig.read(declared) == RunConfig()
    assert PROJECT["project"]["version"] == mivfl_flwr.__version__


def test_users_text_survives_a_run_config():
    config = RunConfig(
        target='a "b" = 1', parties=["x y"], data=[Path("[a],'b'.csv")], settings=Settings(k=2)
    )
    assert RunConfig.read(config.flat()) == config


def test_lists_are_separated_by_commas():
    assert RunConfig.read({"parties": "bank, telco"}).parties == ["bank", "telco"]


def test_every_bad_setting_is_reported_at_once():
    with pytest.raises(MIVFLError, match=r"k: .*; method: "):
        RunConfig.read({"k": 0, "method": "slow"})


def test_the_docs_give_every_key_and_each_settings_default():
    pages = (ROOT / f"docs/{page}.md" for page in ("input", "reference"))
    lines = [line for page in pages for line in page.read_text("utf-8").splitlines()]
    documented = {line.split("`")[1]: line for line in lines if line.startswith("| `")}
    assert set(RunConfig().flat()) <= set(documented)
    for name, field in Settings.model_fields.items():
        if field.default not in (None, ()):
            assert f"| `{field.default}` |" in documented[name.replace("_", "-")]
