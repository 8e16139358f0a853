"""Packs transformers, PEFT and pytest for a host that has only PyTorch."""

from __future__ import annotations

import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

REQUIREMENTS = Path(__file__).resolve().parents[1] / "setup/gpu-host.txt"
# Their dependencies would bring a second PyTorch. The other peers bring the rest, but for psutil.
NEED_TORCH = ("accelerate", "peft")
UNUSED = re.compile(r"bin/|hf_xet|kernels|numpy/(.*/)?tests/")


def install(folder: Path, python_version: str) -> None:
    peers = REQUIREMENTS.read_text().split()
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    pip += [f"--target={folder}", f"--python-version={python_version}"]
    for wanted in (
        ["--no-deps", *(peer for peer in peers if peer.startswith(NEED_TORCH))],
        ["psutil", *(peer for peer in peers if not peer.startswith(NEED_TORCH))],
    ):
        result = subprocess.run([*pip, *wanted], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"pip found no peers for Python {python_version}:\n{result.stderr[-2000:]}")


def pack_peers(bundle: Path, python_version: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        install(folder, python_version)
        files = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
        with tarfile.open(bundle / f"python-{python_version}.tar.xz", "w:xz") as archive:
            for file in sorted(file for file in files if not UNUSED.match(file)):
                archive.add(folder / file, file)
