"""An environment in which Flower and Ray address nothing that the user did not name."""

import os
import site
import sysconfig
from pathlib import Path

import mivfl_flwr

OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # silences a notice; `assigned_device` decides
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
    "no_proxy": "127.0.0.1,localhost",
}


def offline_environment(home: Path, ray_address: str | None = None) -> dict[str, str]:
    """Return this process's environment, with a throwaway home and no calls to the outside."""
    # Without this file Ray asks a cloud metadata service where it runs, whatever else is set.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    environment = {
        **os.environ,
        **OFFLINE,
        "HOME": str(home),
        "USERPROFILE": str(home),  # the home on Windows
        "FLWR_HOME": str(home / ".flwr"),
        "RAY_ADDRESS": ray_address or "local",
        "PATH": _prepend("PATH", sysconfig.get_path("scripts")),
        "PYTHONPATH": _prepend("PYTHONPATH", str(Path(mivfl_flwr.__file__).parents[1])),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONUNBUFFERED": "1",
    }
    if ray_address and not ray_address.startswith(("127.", "localhost:")):
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # its nodes must reach us
    return environment


def _prepend(variable: str, folder: str) -> str:
    return os.pathsep.join(filter(None, [folder, os.environ.get(variable)]))
