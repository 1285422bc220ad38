"""tenants.py BINARIES: installs the chart as the manual says, and runs the pods of two tenants."""

import contextlib
import itertools
import json
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

from cluster import CHECKOUT, WORK, Pod, finish, get, run, start_api_server, wait_until

KERNEL = [sys.executable, str(CHECKOUT / "tests/workloads/frameworks/cubins.py"), "kernel"]
# What a team's image sets. The compiler counts its runs.
IMAGE = {
    "PYTHONPATH": "/shared/python",
    "LD_PRELOAD": "libm.so.6",
    "TRITON_PTXAS_PATH": str(CHECKOUT / "tests/workloads/frameworks/ptxas.sh"),
    "COUNTER_PTXAS": f"{sysconfig.get_path('purelib')}/triton/backends/nvidia/bin/ptxas",
    "COUNTER_LOG": "/shared/calls",
}
CALLS, numbers = WORK / "shared/calls", itertools.count()


def admit(spec: dict, namespace: str, labels: dict | None = None) -> Pod:
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": spec}
    pod["metadata"] = {"name": f"pod-{next(numbers)}", "labels": labels or {}}
    made = run("kubectl", "create", "-n", namespace, "-o", "json", "-f", "-", given=json.dumps(pod))
    return Pod(json.loads(made)["spec"], namespace, api_port)


def job(namespace: str, labels: dict | None = None) -> Pod:
    pod = admit({"containers": [{"name": "job", "image": "team", "command": KERNEL}]}, namespace, labels)
    pod.initialize()
    return pod


def start(pod: Pod, *command: str, **variables: str) -> subprocess.Popen:
    return pod.start(pod.spec["containers"][0], IMAGE | variables, command)


def compiles(*pods: Pod, **variables: str) -> int:
    CALLS.write_text("")
    results = {finish(it) for it in [start(pod, **variables) for pod in pods]}
    assert results == {expected} or variables, results
    return len(CALLS.read_text().split())


def is_listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 7450)) == 0


def start_daemon() -> subprocess.Popen:
    """The DaemonSet's pod, which here listens on loopback alone."""
    template = get("daemonset", "jitcache", "jitcache")["spec"]["template"]
    pod = admit(template["spec"], "jitcache", template["metadata"]["labels"])
    settings = pod.volumes["settings"] / "jitcached.toml"
    settings.write_text(settings.read_text().replace("0.0.0.0", "127.0.0.1"))
    assert not is_listening()
    daemon = pod.start(pod.spec["containers"][0], {})
    at_end.callback(daemon.kill)
    wait_until("the daemon listens", lambda: is_listening() or daemon.poll() is not None and finish(daemon))
    return daemon


def kill(daemon: subprocess.Popen) -> None:
    daemon.kill()
    wait_until("the daemon has gone", lambda: not is_listening())


def has_joined(pod: Pod) -> bool:
    return "initContainers" in pod.spec


def helm(*arguments: str) -> None:
    run("helm", "upgrade", "jitcache", CHECKOUT / "deploy/helm/jitcache", "-n", "jitcache", *arguments)


with contextlib.ExitStack() as at_end:
    run(CHECKOUT / "deploy/install.sh", sys.argv[1], "/opt/jitcache", "image")
    (WORK / "shared/python").mkdir(parents=True)
    (WORK / "shared/python/own.py").write_text("")
    Path("hosts").write_text("127.0.0.1 jitcache.jitcache.svc\n")
    api_port = start_api_server(at_end)
    for namespace in "my-team", "other":
        run("kubectl", "create", "namespace", namespace)
        run("kubectl", "create", "serviceaccount", "default", "-n", namespace)
    expected = finish(start(job("my-team")))

    manual = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/kubernetes.md").read_text(), re.S)[0]
    run("sh", "-ec", f"cd {CHECKOUT}\n{manual}".replace("REGISTRY/", ""))
    wait_until("pods join", lambda: has_joined(job("my-team")))
    assert not has_joined(job("other")) and not has_joined(job("my-team", {"jitcache": "disabled"}))
    run("kubectl", "label", "namespace", "other", "jitcache=enabled")
    daemon = start_daemon()

    replicas = [job("my-team") for _ in range(8)]
    assert compiles(*replicas) == 1
    ours = replicas[0]
    assert compiles(job("my-team")) == 0
    script = "import os, own; print(os.environ['LD_PRELOAD'], os.environ['PYTHONPATH'])"
    lists = "libm.so.6 /jitcache/lib/jitcache-python:/shared/python\n"
    assert finish(start(ours, sys.executable, "-c", script)) == lists
    print("eight replicas compile once")

    def command(pod: Pod, *arguments: str, status: int = 0) -> str:
        return finish(start(pod, "/jitcache/bin/jitcache", *arguments), status)

    theirs, key = job("other"), json.loads(command(ours, "ls", "--json"))[0]["key"]
    assert json.loads(command(theirs, "ls", "--json")) == []
    for refused in ("show", key), ("rm", key), ("stop",):
        command(theirs, *refused, status=1)
    assert "0 entries" in command(theirs, "export", "--owner", "k8s:my-team", "/tmp/stolen")
    finish(start(theirs, "sh", "-c", "/jitcache/bin/jitcache clear --all; true"))
    assert compiles(theirs, JITCACHE_MODE="rebuild") == 1
    # Kubernetes' usual token is for another audience.
    usual = "JITCACHE_TOKEN_FILE=/var/run/secrets/kubernetes.io/serviceaccount/token"
    assert "token" in finish(start(ours, "env", usual, "/jitcache/bin/jitcache", "ls"), 1)
    assert compiles(ours) == 0
    print("a second tenant's root reaches nothing of the first's")

    kill(daemon)
    assert compiles(ours) == 1
    helm("--set", "remote.claim=remote", "--set", "publishers={my-team}")
    daemon = start_daemon()
    assert compiles(ours, SCALE="3") == 1
    wait_until("it is uploaded", lambda: json.loads(command(ours, "stats", "--json"))["remote"]["uploads"] >= 2)
    assert compiles(theirs) == 0
    kill(daemon)
    shutil.rmtree(WORK / "node/var/cache/jitcache")
    daemon = start_daemon()
    assert compiles(job("other"), SCALE="3") == 0
    print("entries outlive a killed daemon, an upgrade and a wiped node, and are published")

    for mistake in "store.maxSize=much", "remote.bucket=x", "bundle.url=file":
        chart = ["helm", "template", CHECKOUT / "deploy/helm/jitcache", "--set", mistake]
        assert subprocess.run(chart, capture_output=True).returncode == 1, mistake
    helm("--set", "bundle.url=oci://registry.example/a:1", "--set", "bundle.pullSecret=a")
    run("helm", "uninstall", "jitcache", "-n", "jitcache")
    kill(daemon)
    assert compiles(ours) == 1
    wait_until("pods no longer join", lambda: not has_joined(job("my-team")))
    print("pods go on after an uninstall")
