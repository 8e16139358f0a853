"""Writes build-pack/ from build-for-pack/, in the Python whose wheel that was built with."""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from pack_peers import pack_peers
from torch_wheel import Wheel, find_wheel

ROOT = Path(__file__).resolve().parents[2]
BUILD, BUNDLE, DRAFT = ROOT / "build-for-pack", ROOT / "build-pack", ROOT / "build-pack.draft"
BINARIES = (
    *("bin/xlaunch", "bin/xlaunch-worker", "bin/xlaunch-prepare", "bin/xlaunch-parquet"),
    *("tests/cuda-tests", "tests/libwait-counter.so"),
)
SOURCES = (
    *("pyproject.toml", "scripts/benchmarks/*.py", "scripts/gpu/*.py"),
    *("tests/conftest.py", "tests/gpu/*.py", "tests/support/*.py"),
)
STARTER = """#!/bin/sh
exec python3 "$(dirname "$(readlink -f "$0")")/scripts/gpu/bundle.py" {program} "$@"
"""
C_LIBRARY = re.compile(r"ld-linux|lib(c|dl|m|mvec|pthread|resolv|rt|util)\.so")
OF_TORCH_OR_NCCL = re.compile(
    r"/include/(ATen/|c10/|caffe2/|torch/|nccl)|/lib(c10|nccl|torch)\w*\.so"
)
LIMIT_BYTES = 60 * 2**20


def output_of(*command: str | Path, environment: dict[str, str] | None = None) -> str:
    return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT, text=True)


def require_only_the_wheel(wheel: Wheel) -> None:
    """The compiler's environment has a LibTorch and an NCCL too, of other releases."""
    ninja = ("ninja", "-C", BUILD, "-t")
    used = output_of(*ninja, "deps") + output_of(*ninja, "inputs", *BINARIES)
    for line in sorted(filter(OF_TORCH_OR_NCCL.search, set(used.splitlines()))):
        path = (BUILD / line.strip()).resolve()
        if not path.is_relative_to(wheel.packages.resolve()):
            sys.exit(f"{BUILD} was built with {path}, which is not the wheel's; remove that folder")


def add_binary(source: Path, destination: Path) -> list[str]:
    """Copies it, to load its libraries from the bundle, and returns their names."""
    destination.parent.mkdir(exist_ok=True)
    output_of("strip", "--strip-unneeded", "-o", destination, source)
    output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", destination)
    return output_of("patchelf", "--print-needed", destination).split()


def add_binaries(prefix: Path, tools: Path, wheel: Wheel) -> None:
    """What the wheel has stays out, OpenMP and CUDA's runtime too: a process must have only one."""
    needed = [name for file in BINARIES for name in add_binary(BUILD / file, DRAFT / file)]
    for name in needed:
        folders = [*wheel.library_folders, DRAFT / "lib"]
        if not C_LIBRARY.match(name) and not any((folder / name).exists() for folder in folders):
            source = (tools if name.startswith("libcurl.") else prefix) / "lib" / name
            needed += add_binary(source.resolve(), DRAFT / "lib" / name)
    shutil.copy(prefix / "ssl/cacert.pem", DRAFT / "lib")


def require_loading(prefix: Path, wheel: Wheel) -> None:
    environment = os.environ | {"LD_LIBRARY_PATH": ":".join(map(str, wheel.library_folders))}
    for file in BINARIES:
        for line in output_of("ldd", "-r", DRAFT / file, environment=environment).splitlines():
            # The GPU's driver is the host's own.
            is_missing = "not found" in line and "libcuda.so" not in line
            is_unbound = "undefined symbol" in line and str(DRAFT) in line
            if is_missing or is_unbound or f"{prefix}/" in line:
                sys.exit(f"{DRAFT / file} would not load with only the wheel: {line.strip()}")


def add_sources() -> None:
    for source in (path for pattern in SOURCES for path in ROOT.glob(pattern)):
        destination = DRAFT / source.relative_to(ROOT)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, destination)
    for program in "check", "xlaunch":
        (DRAFT / program).write_text(STARTER.format(program=program))
        (DRAFT / program).chmod(0o755)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True)
    parser.add_argument("--tools", type=Path, required=True)
    parser.add_argument("--architecture", type=int, required=True)
    parser.add_argument("--python", required=True)
    arguments = parser.parse_args()
    wheel = find_wheel() or sys.exit(
        f"{sys.executable} has no PyTorch; run scripts/gpu-check --pack"
    )

    require_only_the_wheel(wheel)
    shutil.rmtree(DRAFT, ignore_errors=True)
    DRAFT.mkdir()
    add_binaries(arguments.prefix, arguments.tools, wheel)
    require_loading(arguments.prefix, wheel)
    add_sources()
    if arguments.python:
        pack_peers(DRAFT, arguments.python)
    packed = {
        "torch": wheel.version,
        "wheel": importlib.metadata.version("torch"),
        "architecture": arguments.architecture,
    }
    (DRAFT / "pack.json").write_text(json.dumps(packed, indent=2) + "\n")

    size = sum(path.stat().st_size for path in DRAFT.rglob("*") if path.is_file())
    if size > LIMIT_BYTES:
        sys.exit(f"{DRAFT}: {size:,} bytes is over the limit of {LIMIT_BYTES:,}")
    shutil.rmtree(BUNDLE, ignore_errors=True)
    DRAFT.rename(BUNDLE)
    target = f"PyTorch {wheel.version} and sm_{arguments.architecture}"
    print(f"{BUNDLE}: {size / 2**20:.1f} MiB, for {target}; copy it, and run its `check`")


if __name__ == "__main__":
    main()
