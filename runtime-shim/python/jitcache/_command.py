"""Asks the `jitcache` command for a daemon, for a process that it did not start."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import warnings
from importlib import metadata

from ._host import PRELOAD


def _command() -> str:
    """The wheel's own, since a notebook's kernel seldom has its environment on PATH."""
    for wheel in metadata.distributions(name="jitcache"):
        for file in wheel.files or ():
            if file.parts[-2:] == ("bin", "jitcache") and os.path.isfile(str(file.locate())):
                return str(file.locate())
    return "jitcache"


def adopt_environment() -> bool:
    try:
        asked = subprocess.run([_command(), "env", "--json"], capture_output=True, text=True)
        if asked.returncode != 0:
            raise OSError(asked.stderr.strip())
        variables = json.loads(asked.stdout)
    except (OSError, ValueError) as error:
        warnings.warn(f"running without jitcache: {error}", RuntimeWarning, stacklevel=3)
        return False
    for name, value in variables.items():
        if name.startswith("JITCACHE_") or name == "PYTHONPATH":
            os.environ[name] = value
    # Only the host compilers get it: the program's other children stay as they are.
    os.environ[PRELOAD] = variables["LD_PRELOAD"].partition(":")[0]
    # torch's compile workers get their PYTHONPATH from sys.path.
    sys.path.append(variables["PYTHONPATH"].split(os.pathsep)[0])
    return True
