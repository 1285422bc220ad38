"""A Kubernetes cluster: the control plane on this machine's loopback, and a node in a virtual machine.

The node reaches nothing but the ports that it is given.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import images

CHECKOUT = Path(__file__).resolve().parents[3]
GUEST = CHECKOUT / "tests/workloads/guest"
WORK = Path.cwd()
# This machine, as the node sees it.
HOST = "10.0.2.100"


def run(*command, given: str | None = None) -> str:
    ran = subprocess.run(command, input=given, capture_output=True, text=True)
    assert ran.returncode == 0, f"{command}\n{ran.stdout}{ran.stderr}"
    return ran.stdout


def wait_until(what: str, condition) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, f"it never came true that {what}"
        time.sleep(2)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(kind: str, name: str, namespace: str) -> dict:
    return json.loads(run("kubectl", "get", kind, name, "-n", namespace, "-o", "json"))


def serve(at_end: contextlib.ExitStack, *command) -> None:
    log = at_end.enter_context(open(WORK / f"{Path(command[0]).name}.log", "w"))
    at_end.callback(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log).kill)


def start_control_plane(at_end: contextlib.ExitStack) -> int:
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
        *f"--advertise-address={HOST} --service-cluster-ip-range=10.96.0.0/16".split(),
        *"--allow-privileged --kubelet-preferred-address-types=Hostname".split(),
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
    own = [f"--kubeconfig={WORK}/kubeconfig", "--secure-port=0", "--leader-elect=false"]
    serve(at_end, "kube-scheduler", *own)
    serve(at_end, "kube-controller-manager", *own, f"--root-ca-file={authority}", "--node-monitor-grace-period=10m")
    return port


def start_node(at_end: contextlib.ExitStack, guest: Path, api_port: int, other_port: int) -> None:
    """With the images that are in `root/node`."""
    node, port = WORK / "root/node", free_port()
    own = "containerd containerd-shim-runc-v2 ctr runc nft bridge host-local loopback".split()
    tools = map(shutil.which, "kubelet kube-proxy coredns mount umount kmod".split())
    run(GUEST / "copy.sh", "root", *tools, *(guest / "bin" / it for it in own))
    run(GUEST / "copy.sh", "pause")
    images.save(node / "pause.tar", "pause:1", WORK / "pause", ["/bin/sleep", "inf"], {})
    (node / "kubeconfig").write_text(run("kubectl", "config", "view", "--flatten").replace("127.0.0.1", HOST))
    (node / "Corefile").write_text(".:53 {\n kubernetes cluster.local {\n kubeconfig kubeconfig tests\n }\n}\n")
    (node / "containerd.toml").write_text(
        'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "pause:1"\n'
        'cni = {bin_dir = "/bin", conf_dir = "/node/cni"}\n'
    )
    addresses = {"type": "host-local", "subnet": "10.88.0.0/16"}
    network = {"cniVersion": "0.4.0", "name": "pods", "type": "bridge", "isDefaultGateway": True, "ipam": addresses}
    (node / "cni").mkdir()
    (node / "cni/pods.conf").write_text(json.dumps(network))
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "port": port,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": ["10.0.2.15"],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "makeIPTablesUtilChains": False,
        "localStorageCapacityIsolation": False,
        "runtimeRequestTimeout": "10m",
    }
    (node / "kubelet.json").write_text(json.dumps(kubelet))
    forwards = [f"guestfwd=tcp:{HOST}:{it}-cmd:busybox nc 127.0.0.1 {it}" for it in (api_port, other_port)]
    link = ",".join(["user,restrict=on,model=virtio", f"hostfwd=tcp:127.0.0.1:{port}-:{port}", *forwards])
    serve(at_end, GUEST / "boot.sh", guest, "root", GUEST / "node.sh", "-m", "6G", "-nic", link)
    wait_until("the node is ready", lambda: " Ready " in run("kubectl", "get", "nodes"))
