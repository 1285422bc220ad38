"""New homes and nodes, for the programs that drive others."""

import contextlib
import os
import subprocess
import sys
import tempfile


@contextlib.contextmanager
def node(jitcache, root):
    """The start of a command that runs on a node with a daemon and a store of its own."""
    folder = tempfile.mkdtemp(dir=root)
    own = [f"JITCACHE_DIR={folder}/store", f"XDG_RUNTIME_DIR={folder}"]
    command = ["env", "-u", "JITCACHE_ENDPOINT", *own, jitcache]
    try:
        yield [*command, "run", "--"]
    finally:
        subprocess.run([*command, "stop"], capture_output=True)


def start(launcher, root, *arguments):
    """Runs the main script again, in a new home. Only precompiled headers are left in `root`."""
    home = tempfile.mkdtemp(dir=root)
    variables = {"HOME": home, "TORCHINDUCTOR_CACHE_DIR": home, "TMPDIR": root}
    variables |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    if not launcher:
        # These share only their C++ libraries, which are named after their source and command.
        variables["TORCHINDUCTOR_CACHE_DIR"] = f"{root}/uncached"
        variables |= {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
    command = [*launcher, sys.executable, sys.argv[0], *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)


def last_line(process):
    printed = process.communicate()[0]
    assert process.returncode == 0, process.args
    return printed.splitlines()[-1]
