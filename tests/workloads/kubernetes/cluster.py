"""A real API server on this machine's loopback, and a stand-in for a node.

The node has no kubelet. It runs a pod's containers under bubblewrap, with the commands, variables
and volumes that the API server has for them. Every image is this machine's /usr.
"""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
WORK = Path.cwd()


def run(*command, given: str | None = None) -> str:
    ran = subprocess.run(command, input=given, capture_output=True, text=True)
    assert ran.returncode == 0, f"{command}\n{ran.stdout}{ran.stderr}"
    return ran.stdout


def wait_until(what: str, condition) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"it never came true that {what}"
        time.sleep(0.2)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(kind: str, name: str, namespace: str) -> dict:
    return json.loads(run("kubectl", "get", kind, name, "-n", namespace, "-o", "json"))


def serve(at_end: contextlib.ExitStack, *command) -> None:
    log = at_end.enter_context(open(WORK / f"{command[0]}.log", "w"))
    at_end.callback(subprocess.Popen(command, stdout=log, stderr=log).kill)


def start_api_server(at_end: contextlib.ExitStack) -> int:
    port, clients, peers = free_port(), *(f"http://127.0.0.1:{free_port()}" for _ in "cp")
    urls = [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
    serve(at_end, "etcd", "--unsafe-no-fsync", f"--listen-peer-urls={peers}", *urls)
    run("openssl", "genrsa", "-out", "accounts.key")
    Path("users.csv").write_text("secret,admin,1,system:masters\n")
    serve(
        at_end,
        "kube-apiserver",
        f"--etcd-servers={clients}",
        *f"--secure-port={port} --bind-address=127.0.0.1 --cert-dir=certificates".split(),
        *"--advertise-address=192.0.2.1 --endpoint-reconciler-type=none".split(),
        *"--token-auth-file=users.csv --authorization-mode=RBAC".split(),
        "--service-account-issuer=https://kubernetes.default.svc",
        *(f"--service-account-{it}-file=accounts.key" for it in ("key", "signing-key")),
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    )
    os.environ["KUBECONFIG"] = str(WORK / "kubeconfig")
    authority = WORK / "certificates/apiserver.crt"
    wait_until("it has a certificate", authority.exists)
    cluster = [f"--server=https://127.0.0.1:{port}", f"--certificate-authority={authority}"]
    run("kubectl", "config", "set-cluster", "tests", *cluster)
    run("kubectl", "config", "set-credentials", "admin", "--token=secret")
    run("kubectl", "config", "set-context", "tests", "--cluster=tests", "--user=admin")
    run("kubectl", "config", "use-context", "tests")
    ready = ["kubectl", "get", "--raw", "/readyz"]
    wait_until("it is ready", lambda: subprocess.run(ready, capture_output=True).returncode == 0)
    return port


class Pod:
    def __init__(self, spec: dict, namespace: str, api_port: int) -> None:
        self.spec, self.namespace, self.api_port = spec, namespace, api_port
        self.volumes = {it["name"]: self._volume(it) for it in spec.get("volumes", ())}

    def _volume(self, volume: dict) -> Path:
        if place := volume.get("hostPath", {}).get("path") or volume.get("persistentVolumeClaim", {}).get("claimName"):
            (folder := WORK / "node" / place.lstrip("/")).mkdir(parents=True, exist_ok=True)
            return folder
        folder, files = Path(tempfile.mkdtemp(dir=WORK)), {}
        folder.chmod(0o777)
        if "configMap" in volume:
            files = get("configmap", volume["configMap"]["name"], self.namespace)["data"]
        elif "secret" in volume:
            found = get("secret", volume["secret"]["secretName"], self.namespace)["data"]
            files = {name: base64.b64decode(it).decode() for name, it in found.items()}
        for source in volume.get("projected", {}).get("sources", ()):
            if token := source.get("serviceAccountToken"):
                audience = ["--audience", token["audience"]] if "audience" in token else []
                account = self.spec["serviceAccountName"], "-n", self.namespace
                files[token["path"]] = run("kubectl", "create", "token", *account, *audience)
            elif "configMap" in source:
                files["ca.crt"] = (WORK / "certificates/apiserver.crt").read_text()
        for name, text in files.items():
            (folder / name).write_text(text)
            (folder / name).chmod(volume.get("secret", {}).get("defaultMode", 0o644))
        return folder

    def start(self, container: dict, image_variables: dict, command=None) -> subprocess.Popen:
        """As root, in namespaces of its own but for the network."""
        arguments = "--die-with-parent --unshare-pid --proc /proc --dev /dev --tmpfs /tmp".split()
        for path in "/usr", "/etc/alternatives", "/etc/ld.so.cache", sys.prefix, CHECKOUT / "tests":
            arguments += ["--ro-bind", path, path]
        for name in "bin", "lib", "lib64":
            arguments += ["--symlink", f"usr/{name}", f"/{name}"]
        arguments += ["--bind", WORK / "shared", "/shared", "--ro-bind", WORK / "hosts", "/etc/hosts"]
        if container["image"].startswith("jitcache:"):
            arguments += ["--ro-bind", WORK / "image", "/opt/jitcache"]
        for mount in container.get("volumeMounts", ()):
            source = self.volumes[mount["name"]] / mount.get("subPath", "")
            arguments += ["--ro-bind" if mount.get("readOnly") else "--bind", source, mount["mountPath"]]
        variables = {
            "PATH": "/opt/jitcache/bin:/usr/bin",
            "HOME": "/tmp",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.api_port),
            **image_variables,
            **{it["name"]: it["value"] for it in container.get("env", ())},
        }
        arguments.append("--clearenv")
        arguments += [word for pair in variables.items() for word in ("--setenv", *pair)]
        command = ["bwrap", *arguments, "--chdir", "/", *(command or container["command"])]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def initialize(self) -> None:
        for container in self.spec.get("initContainers", ()):
            assert finish(self.start(container, {})) == ""


def finish(process: subprocess.Popen, status: int = 0) -> str:
    printed = process.communicate(timeout=120)[0]
    assert process.returncode == status, f"{process.returncode}: {printed}"
    return printed
