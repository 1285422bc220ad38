"""tenants.py BINARIES GUEST PROGRAM COUNTER NVRTC: installs the chart as the manual says, and runs the
pods of two tenants. PROGRAM is `cuda/nvrtc.c`."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import images
from cluster import CHECKOUT, GUEST, HOST, WORK, free_port, get, run, serve, start_control_plane, start_node, wait_until

binaries, guest, program, counter, nvrtc = map(Path, sys.argv[1:])
CHART = CHECKOUT / "deploy/helm/jitcache"
COMMAND = "/jitcache/bin/jitcache"
# Or the pods leave an emulated daemon too little time to answer.
EMULATED = "resources.requests.cpu=1"
numbers = itertools.count()


def build(value: int) -> list[str]:
    """It prints a hash of the code, and a line `compile` if the compiler ran."""
    script = f"nvrtc -L /bin/{nvrtc.name} '__device__ int value = {value};' >/tmp/code && md5sum </tmp/code"
    return ["sh", "-ec", f": >/tmp/calls; {script}; cat /tmp/calls"]


def make_images() -> None:
    node = WORK / "root/node"
    node.mkdir(parents=True)
    run(GUEST / "copy.sh", "team", shutil.copy(program, "nvrtc"), counter, nvrtc, *nvrtc.parent.glob("*builtins.so*"))
    run(GUEST / "copy.sh", "ours", *(binaries / it for it in ("jitcache", "jitcached", "libjitcache.so")))
    run(CHECKOUT / "deploy/install.sh", "ours/bin", "/opt/jitcache", "ours/opt/jitcache")
    run("sh", "-c", "rm ours/bin/*jitcache*; cp -rn ours/lib team")
    for root in "team", "ours":
        Path(root, "etc/ssl/certs").mkdir(parents=True)
        shutil.copy("registry.crt", f"{root}/etc/ssl/certs/ca-certificates.crt")
    tag = "jitcache:" + re.search(r'appVersion: "?([\d.]+)', (CHART / "Chart.yaml").read_text())[1]
    images.save(node / "ours.tar", tag, WORK / "ours", [], {"PATH": "/opt/jitcache/bin:/bin"})
    own = {"LD_PRELOAD": f"/bin/{counter.name}", "PYTHONPATH": "/own", "LD_LIBRARY_PATH": "/bin"}
    own |= {"COUNTER_LOG": "/tmp/calls", "JITCACHE_LOG": "1"}
    images.save(node / "team.tar", "team:1", WORK / "team", [], own | {"PATH": "/bin"})


def start_registry() -> int:
    port = free_port()
    names = ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
    run("openssl", *"req -x509 -newkey rsa -nodes -subj /CN=tests -keyout registry.key -out registry.crt".split(), *names)
    http = {"addr": f"127.0.0.1:{port}", "tls": {"certificate": "registry.crt", "key": "registry.key"}}
    settings = {"version": "0.1", "http": http, "storage": {"filesystem": {"rootdirectory": "blobs"}}}
    Path("registry.json").write_text(json.dumps(settings))
    serve(at_end, "docker-registry", "serve", "registry.json")
    return port


def create(kind: str, namespace: str, spec: dict, name: str = "", labels: dict | None = None) -> str:
    name = name or f"{kind.lower()}-{next(numbers)}"
    thing = {"apiVersion": "batch/v1" if kind == "Job" else "v1", "kind": kind, "spec": spec}
    thing["metadata"] = {"name": name, "labels": labels or {}}
    run("kubectl", "create", "-n", namespace, "-f", "-", given=json.dumps(thing))
    return name


def running(command: list[str], **more) -> dict:
    container = {"name": "job", "image": "team:1", "command": command, **more}
    return {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]}


def compiles(printed: str, value: int) -> int:
    assert set(re.findall(r"^\w{32}", printed, re.M)) == {expected[value]}, printed
    print(*re.findall(r"^jitcache.*", printed, re.M), sep="\n", flush=True)
    return len(re.findall(r"^compile", printed, re.M))


def job(namespace: str, value: int, replicas: int = 1) -> int:
    spec = {"parallelism": replicas, "completions": replicas, "backoffLimit": 0}
    name = create("Job", namespace, {**spec, "template": {"spec": running(build(value))}})
    wait_until("the job has ended", lambda: get("job", name, namespace)["status"].get("conditions"))
    printed = run("kubectl", "logs", "-n", namespace, "-l", f"job-name={name}", "-c", "job", "--tail=-1")
    assert get("job", name, namespace)["status"].get("succeeded") == replicas, printed
    run("kubectl", "delete", "job", name, "-n", namespace)
    return compiles(printed, value)


class Pod:
    def __init__(self, namespace: str, spec: dict | None = None, labels: dict | None = None) -> None:
        self.namespace = namespace
        self.name = create("Pod", namespace, spec or running(["sleep", "inf"]), labels=labels)
        wait_until("the pod runs", lambda: self.state()["status"]["phase"] == "Running")

    def state(self) -> dict:
        return get("pod", self.name, self.namespace)

    def run(self, *command: str, status: int = 0) -> str:
        words = ["kubectl", "exec", "-n", self.namespace, self.name, "-c", "job", "--", *command]
        ran = subprocess.run(words, capture_output=True, text=True)
        assert ran.returncode == status, f"{command}: {ran.stdout}{ran.stderr}"
        return ran.stdout + ran.stderr

    def compiles(self, value: int, *variables: str) -> int:
        return compiles(self.run("env", *variables, *build(value)), value)


def entries(pod: Pod) -> list[dict]:
    return json.loads(pod.run(COMMAND, "ls", "--json"))


def joins(namespace: str) -> bool:
    return "initContainers" in run("kubectl", "run", "-n", namespace, "x", "--image=x", "--dry-run=server", "-o=json")


def await_daemon(pod: Pod) -> None:
    run("kubectl", "rollout", "status", "daemonset/jitcache", "-n", "jitcache", "--timeout=10m")
    wait_until("it answers", lambda: "up" in pod.run("sh", "-c", f"! {COMMAND} stats >/dev/null 2>&1 || echo up"))


def upgrade(*values: str) -> None:
    run("helm", "upgrade", "jitcache", CHART, "-n", "jitcache", "--set", ",".join([*values, EMULATED]))


with contextlib.ExitStack() as at_end:
    for mistake in "store.maxSize=much", "remote.bucket=x", "bundle.url=file":
        assert subprocess.run(["helm", "template", CHART, "--set", mistake], capture_output=True).returncode == 1
    registry = start_registry()
    make_images()
    start_node(at_end, guest, start_control_plane(at_end), registry)
    for namespace in "my-team", "other":
        run("kubectl", "create", "namespace", namespace)

    manual = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/kubernetes.md").read_text(), re.S)
    install = manual[0].replace("REGISTRY/jitcache", f"jitcache,{EMULATED}")
    run("sh", "-ec", f"cd {CHECKOUT}\n{install}")
    wait_until("pods join", lambda: joins("my-team"))
    assert not joins("other")
    run("kubectl", "label", "namespace", "other", "jitcache=enabled")
    spec = running(["sleep", "inf"], volumeMounts=[{"name": "node", "mountPath": "/node"}])
    spec |= {"hostPID": True, "volumes": [{"name": "node", "hostPath": {"path": "/var"}}]}
    operator = Pod("my-team", spec, {"jitcache": "disabled"})
    assert "initContainers" not in operator.state()["spec"]
    expected = {value: operator.run(*build(value))[:32] for value in (1, 2)}
    assert expected[1] != expected[2]
    ours = Pod("my-team")
    await_daemon(ours)

    assert job("my-team", 1, replicas=8) == 1
    assert job("my-team", 1) == 0
    lists = ours.run("sh", "-c", "echo $LD_PRELOAD $PYTHONPATH")
    assert lists == f"/bin/{counter.name} /jitcache/lib/jitcache-python:/own\n", lists
    print("eight replicas compile once, and a later pod hits", flush=True)

    theirs, key = Pod("other"), entries(ours)[0]["key"]
    assert theirs.run("id", "-u") == "0\n" and entries(theirs) == []
    for refused in ("show", key), ("rm", key), ("stop",):
        theirs.run(COMMAND, *refused, status=1)
    assert "0 entries" in theirs.run(COMMAND, "export", "--owner", "k8s:my-team", "/tmp/stolen")
    assert theirs.compiles(1, "JITCACHE_MODE=rebuild") == 1
    theirs.run("sh", "-c", f"{COMMAND} clear --all; true")
    # Kubernetes' usual token is for another audience.
    usual = "JITCACHE_TOKEN_FILE=/var/run/secrets/kubernetes.io/serviceaccount/token"
    assert "token" in ours.run("env", usual, COMMAND, "ls", status=1)
    assert ours.compiles(1) == 0
    print("a second tenant's root reaches nothing of the first's", flush=True)

    operator.run("killall", "-STOP", "jitcached")
    assert ours.compiles(1) == 1
    operator.run("killall", "-KILL", "jitcached")
    await_daemon(ours)
    assert ours.compiles(1) == 0
    volume = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    create("PersistentVolume", "jitcache", {**volume, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/var/shared"}})
    create("PersistentVolumeClaim", "jitcache", {**volume, "resources": {"requests": {"storage": "1Gi"}}}, "shared")
    upgrade("remote.claim=shared", "store.maxSize=2MiB")
    ours.compiles(1)
    await_daemon(ours)
    assert [ours.compiles(1), ours.compiles(2)] == [0, 1]
    for letter in "abcde":
        large = f'#define X(a) a a a a a a a a a a\n__device__ char text[] = X(X(X(X(X("{letter * 2}")))));'
        theirs.run("sh", "-c", f'nvrtc -L /bin/{nvrtc.name} "$0" >/dev/null', large)
    assert 0 < len(entries(theirs)) < 5 and len(entries(ours)) == 2
    wait_until("all are uploaded", lambda: json.loads(ours.run(COMMAND, "stats", "--json"))["remote"]["pending_uploads"] == 0)
    operator.run("sh", "-ec", "killall -STOP jitcached; rm -r /node/cache/jitcache/*; killall -KILL jitcached")
    await_daemon(ours)
    assert entries(ours) == []
    assert [job("my-team", 2), ours.compiles(1)] == [0, 0]
    print("entries outlive a killed daemon, an upgrade and a wiped node", flush=True)

    bundle = f"oci://{HOST}:{registry}/kernels:1"
    run("sh", "-ec", manual[1].replace("REGISTRY", f"{HOST}:{registry}"))
    assert entries(theirs) == []
    upgrade(f"bundle.url={bundle}")
    await_daemon(ours)
    wait_until("the bundle is loaded", lambda: len(entries(theirs)) == 2)
    assert theirs.compiles(2) == 0
    print("a bundle is served to all", flush=True)

    run("helm", "uninstall", "jitcache", "-n", "jitcache", "--wait")
    wait_until("the daemon has gone", lambda: not run("kubectl", "get", "pods", "-n", "jitcache", "-o", "name"))
    assert ours.compiles(1) == 1
    wait_until("pods no longer join", lambda: not joins("my-team"))
    print("pods go on after an uninstall", flush=True)
