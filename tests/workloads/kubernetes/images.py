"""The images of the test cluster, as archives that containerd imports."""

import hashlib
import json
import subprocess
import tarfile
from pathlib import Path


def save(archive: Path, tag: str, root: Path, command: list[str], variables: dict[str, str]) -> None:
    layer = root.with_suffix(".layer")
    for folder in "etc", "tmp":
        (root / folder).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)
    subprocess.run(["tar", "-cf", layer, "-C", root, "."], check=True)
    texts = {
        "manifest.json": [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}],
        "config.json": {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Cmd": command, "Env": [f"{name}={it}" for name, it in variables.items()]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.read_bytes()).hexdigest()}"]},
        },
    }
    with tarfile.open(archive, "w") as packed:
        packed.add(layer, "layer.tar")
        for name, content in texts.items():
            Path(name).write_text(json.dumps(content))
            packed.add(name)
