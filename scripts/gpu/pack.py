"""Bundles what a host with only a PyTorch wheel lacks: pack.py PREFIX FOLDER PYTHON_VERSION."""

from __future__ import annotations

import io
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LINKED = (
    "catch2 cli11 fmt libcurl libhwy libutf8proc nlohmann_json oniguruma openssl pkg-config "
    "simdjson xxhash yaml-cpp"
)
# Only their headers and CMake files are needed, and nothing that they depend on.
HEADERS_ONLY = "libboost-devel libboost-headers libhwloc"
HEADERS = re.compile(r"include/|(lib|share)/(cmake|pkgconfig)/")
BINARIES = re.compile(r"lib/[^/]+\.so[.0-9]*$|lib/libCatch2\w*\.a$|bin/pkg-config\.bin$")
# The wheel brings its own OpenMP, and a process must have only one.
OPENMP = re.compile(r"_openmp_mutex|libgomp|llvm-openmp")
# Their dependencies would bring a second PyTorch. The other peers bring the rest, but for psutil.
NEED_TORCH = ("accelerate", "peft")
UNUSED_PYTHON = re.compile(r"bin/|hf_xet|kernels|numpy/(.*/)?tests/")
LIMIT_BYTES = 50 * 1000**2


def with_dependencies(names: list[str], packages: dict[str, Any]) -> list[str]:
    found = list(names)
    for name in found:
        for dependency in packages[name]["depends"]:
            needed = dependency.split()[0]
            if needed in packages and needed not in found and not OPENMP.match(needed):
                found.append(needed)
    return found


def used_parts_of_boost(prefix: Path) -> set[str]:
    """The folders and files directly in include/boost that the sources reach; a tenth of all."""
    includes = {
        line
        for folder in ("apps", "env", "launcher", "runtime")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cpp", ".h")
        for line in re.findall(r"#include <boost/.*>", path.read_text())
    }
    compiler = [str(prefix / "bin/g++"), "-std=c++20", "-M", f"-I{prefix}/include", "-xc++", "-"]
    headers = subprocess.check_output(compiler, input="\n".join(sorted(includes)), text=True)
    return set(re.findall(r"include/boost/([^/\s]+)", headers))


def library_files(prefix: Path) -> list[str]:
    records = (json.loads(path.read_text()) for path in (prefix / "conda-meta").glob("*.json"))
    packages = {record["name"]: record for record in records}
    files: set[str] = set()
    for name in [*LINKED.split(), *HEADERS_ONLY.split()]:
        files.update(filter(HEADERS.match, packages[name]["files"]))
    for name in with_dependencies(LINKED.split(), packages):
        files.update(filter(BINARIES.match, packages[name]["files"]))
        files.update(file for file in packages[name]["files"] if file.endswith(".pc"))
    used = used_parts_of_boost(prefix)
    return sorted(f for f in files if not f.startswith("include/boost/") or f.split("/")[2] in used)


def install_peers(folder: Path, python_version: str) -> list[str]:
    peers = (ROOT / "scripts/setup/gpu-peers.txt").read_text().split()
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    pip += [f"--target={folder}", f"--python-version={python_version}"]
    for wanted in (
        ["--no-deps", *(peer for peer in peers if peer.startswith(NEED_TORCH))],
        ["psutil", *(peer for peer in peers if not peer.startswith(NEED_TORCH))],
    ):
        result = subprocess.run([*pip, *wanted], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"pip found no peers for Python {python_version}:\n{result.stderr[-2000:]}")
    files = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    return sorted(file for file in files if not UNUSED_PYTHON.match(file))


def add(archive: tarfile.TarFile, prefix: Path, file: str) -> None:
    path = prefix / file
    entry = archive.gettarinfo(path, file.removesuffix(".bin"))
    if not entry.isfile():
        archive.addfile(entry)
        return
    content = path.read_bytes()
    if path.suffix == ".pc":
        content = content.replace(bytes(prefix), b"${pcfiledir}/../..")
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))


def write(destination: Path, prefix: Path, files: list[str]) -> int:
    draft = destination.with_suffix(".draft")
    with tarfile.open(draft, "w:xz") as archive:
        for file in files:
            add(archive, prefix, file)
    size = draft.replace(destination).stat().st_size
    print(f"{destination}: {size / 1000**2:.1f} MB")
    return size


def main(prefix: Path, folder: Path, python_version: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        peers = install_peers(Path(name), python_version)
        for earlier in folder.glob("python-*.tar.xz"):
            earlier.unlink()
        size = write(folder / f"python-{python_version}.tar.xz", Path(name), peers)
    size += write(folder / "libraries.tar.xz", prefix, library_files(prefix))
    if size >= LIMIT_BYTES:
        sys.exit(f"{folder}: {size:,} bytes is over the limit of {LIMIT_BYTES:,}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
