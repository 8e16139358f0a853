"""Compiles the engine against the PyTorch that is installed, once for each PyTorch."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from xlaunch._refusal import Refusal

LIBRARY = "libxlaunch_engine.so"
# Torch's headers take longer to read than most sources do to compile, so sources go in batches.
BATCH = 10
BYTES_FOR_A_COMPILER = 2 << 30
COMMON_HEADERS = ("ATen/core/Tensor.h", "ATen/TensorOperators.h", "fmt/format.h")
NEEDED = "g++ 12 or newer (`apt install g++`, or `conda install -c conda-forge gxx`)"


@dataclass(frozen=True)
class Torch:
    version: str
    includes: Sequence[Path]
    libraries: Path

    @property
    def identity(self) -> str:
        """Builds of one version differ, as PyPI's and conda-forge's do, and so do their sizes."""
        size = (self.libraries / "libtorch_cpu.so").stat().st_size
        return f"{self.version.split('+')[0]} {size}"


def cache_folder() -> Path:
    if folder := os.environ.get("XLAUNCH_CACHE_DIR"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "xlaunch"


def compiled_engine(kit: Path, digest: str, sources: Sequence[str], torch: Torch) -> Path:
    """The engine's library. Of the ranks that come at once, one compiles it and the rest wait."""
    key = hashlib.sha256(f"{digest} {kit} {torch.identity}".encode()).hexdigest()[:16]
    folder = cache_folder().absolute() / "engines" / f"torch-{torch.version}-{key}"
    if (folder / LIBRARY).exists():
        return folder / LIBRARY
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / LIBRARY).exists():
                Build(kit, torch, folder).run(sources)
    except OSError as error:
        raise Refusal(
            f"cannot compile the engine into {folder}: {error.strerror}; set XLAUNCH_CACHE_DIR to "
            "a folder of yours whose file system has locks"
        ) from None
    return folder / LIBRARY


def batches(sources: Sequence[str]) -> list[list[str]]:
    by_folder: dict[str, list[str]] = {}
    for source in sources:
        by_folder.setdefault(os.path.dirname(source), []).append(source)
    cut = [
        names[at : at + BATCH] for names in by_folder.values() for at in range(0, len(names), BATCH)
    ]
    return sorted(cut, key=len, reverse=True)


class Build:
    def __init__(self, kit: Path, torch: Torch, folder: Path) -> None:
        self.kit = kit
        self.torch = torch
        self.folder = folder
        self.log = folder / "build.log"
        self.compiler = shlex.split(os.environ.get("CXX") or "g++")
        if shutil.which(self.compiler[0]) is None:
            raise Refusal(
                f"the engine must be compiled once for PyTorch {torch.version}, and there is no "
                f"{self.compiler[0]}; install {NEEDED}, or name it in CXX"
            )
        # The launcher has bound this rank to its share of the cores, and the others are waiting.
        self.cores = os.sched_getaffinity(0) | os.sched_getaffinity(os.getppid())

    def run(self, sources: Sequence[str]) -> None:
        start = time.monotonic()
        self.report(f"compiling the engine for PyTorch {self.torch.version}, once; {self.folder}")
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        jobs = max(1, min(len(self.cores), memory // BYTES_FOR_A_COMPILER))
        with tempfile.TemporaryDirectory(prefix="xlaunch-") as work:
            header = Path(work, "common.h")
            header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS))
            self.compile("-x", "c++-header", header, "-o", f"{header}.gch")
            pool = ThreadPoolExecutor(jobs)
            try:
                waiting = [
                    pool.submit(self.compile_batch, header, number, names)
                    for number, names in enumerate(batches(sources))
                ]
                for done, future in enumerate(as_completed(waiting), 1):
                    future.result()
                    self.report(f"compiling the engine, {done}/{len(waiting)}")
            finally:
                pool.shutdown(cancel_futures=True)
            self.link([future.result() for future in waiting])
        self.report(f"compiled the engine in {time.monotonic() - start:.0f} s")

    def compile_batch(self, header: Path, number: int, names: Sequence[str]) -> Path:
        source = header.with_name(f"{number}.cpp")
        source.write_text("".join(f'#include "{name}"\n' for name in names))
        self.compile("-include", header, "-c", source, "-o", source.with_suffix(".o"))
        return source.with_suffix(".o")

    def compile(self, *arguments: str | Path) -> None:
        # ATen's loops are inline OpenMP, whose runtime must be the one that PyTorch has loaded.
        flags = ["-std=c++20", "-O1", "-fPIC", "-fopenmp", "-w", "-DNDEBUG", "-DXLAUNCH_CUDA=0"]
        includes = [f"-I{folder}" for folder in (self.kit / "source", *self.torch.includes)]
        self.call(*flags, *includes, *arguments)

    def link(self, objects: Sequence[Path]) -> None:
        partial = self.folder / f"{LIBRARY}.partial"
        # PyTorch's libraries are in the process already. The core, which calls back into the
        # engine, can be loaded only with it.
        libraries = ["-lxlaunch_core", "-ltorch_cpu", "-lc10"]
        folders = [f"-L{self.kit}", f"-L{self.torch.libraries}", "-Xlinker", f"-rpath={self.kit}"]
        self.call("-shared", "-s", "-Wl,-Bsymbolic", *objects, *folders, *libraries, "-o", partial)
        partial.replace(self.folder / LIBRARY)

    def call(self, *arguments: str | Path) -> None:
        # On Linux this binds the calling thread alone, and the compiler inherits from that.
        own = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self.cores)
        try:
            done = subprocess.run([*self.compiler, *arguments], capture_output=True)
        finally:
            os.sched_setaffinity(0, own)
        if done.returncode != 0:
            self.log.write_bytes(done.stderr)
            raise Refusal(
                f"{shlex.join(self.compiler)} could not compile the engine for PyTorch "
                f"{self.torch.version} (see {self.log}); it needs {NEEDED}, named in CXX, and a "
                "PyTorch newer than this xlaunch may need a newer xlaunch"
            )

    @staticmethod
    def report(text: str) -> None:
        print(f"xlaunch: {text}", file=sys.stderr, flush=True)
