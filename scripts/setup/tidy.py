"""Runs clang-tidy on the sources whose content, headers, flags or settings have not yet passed."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
QUOTED_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
# Reading these takes half of the time, so sources that reach the same ones share them precompiled.
HEAVY = (
    "chrono",
    "filesystem",
    "fmt/format.h",
    "nlohmann/json.hpp",
    "ATen/core/Tensor.h",
    "catch2/catch_test_macros.hpp",
)
LEAST_SHARERS = 4
UNWANTED = (
    "-fPIC",
    "-fPIE",
    "-Og",
    "-Wno-maybe-uninitialized",
    "-Winvalid-pch",
    "-fpch-preprocess",
    "-fno-gnu-unique",
    "-Wno-subobject-linkage",
)


@cache
def standard_includes(compiler: str) -> list[str]:
    """Points clang at the build compiler's C++ library and sysroot, but not at its intrinsics."""
    probe = [compiler, "-xc++", "-E", "-v", "/dev/null"]
    output = subprocess.run(probe, capture_output=True, text=True, check=True).stderr
    listing = output.partition("<...> search starts here:")[2].partition("End of search")[0]
    flags = ["-nostdlibinc"]
    for folder in (Path(line.strip()).resolve() for line in listing.strip().splitlines()):
        if "c++" in folder.parts:
            flags += ["-isystem", str(folder)]
        elif "gcc" not in folder.parts:
            flags += ["-idirafter", str(folder)]
    return flags


def clang_flags(command: str) -> list[str]:
    """Drops the output, the input and GCC's precompiled header from a compile command."""
    compiler, *rest = shlex.split(command)
    words, flags = iter(rest), []
    for word in words:
        if word in ("-o", "-c", "-include"):
            next(words)
        elif word not in UNWANTED and not word.startswith("--param="):
            flags.append(word)
    return flags + standard_includes(compiler)


def sources_in(file: Path) -> list[Path]:
    """The sources of a unity batch, or else the file itself. Each is checked alone."""
    if file.parent.name != "Unity":
        return [file]
    names = QUOTED_INCLUDE.findall(file.read_text(encoding="utf-8"))
    return [(ROOT / name).resolve() for name in names]


def read_flags(folder: str) -> dict[Path, list[str]]:
    """The flags of each source that a build folder compiles."""
    database = ROOT / folder / "compile_commands.json"
    entries = json.loads(database.read_text(encoding="utf-8")) if database.exists() else []
    # The tests compile nvcc's sources as plain C++ too, and that is how they are checked.
    return {
        source: clang_flags(entry["command"])
        for entry in entries
        if Path(shlex.split(entry["command"])[0]).name != "nvcc"
        for source in sources_in(Path(entry["file"]))
    }


def needs_cuda(source: Path) -> bool:
    path = source.relative_to(ROOT)
    return "cuda" in path.parts or path.is_relative_to("tests/gpu")


def own_includes(source: Path, flags: list[str]) -> list[Path]:
    """Returns the source and every header of this project that it reaches."""
    folders = [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
    found = [source]
    for file in found:
        for name in QUOTED_INCLUDE.findall(file.read_text(encoding="utf-8")):
            candidates = (folder / name for folder in [file.parent, *folders])
            header = next((path for path in candidates if path.is_file()), None)
            if header and header not in found:
                found.append(header)
    return found


def fingerprint(source: Path, flags: list[str], version: bytes) -> str:
    digest = hashlib.sha256(version + " ".join(flags).replace(str(ROOT), "").encode())
    settings = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    for file in [*own_includes(source, flags), *filter(Path.is_file, settings)]:
        digest.update(str(file.relative_to(ROOT)).encode() + b"\0" + file.read_bytes())
    return digest.hexdigest()


class Preamble(NamedTuple):
    """The heavy headers that a source reaches, and those of its flags that matter to them."""

    text: str
    flags: tuple[str, ...]

    @staticmethod
    def of(source: Path, flags: list[str]) -> Preamble:
        code = "".join(file.read_text(encoding="utf-8") for file in own_includes(source, flags))
        lines = [line for name in HEAVY if (line := f"#include <{name}>\n") in code]
        # Such a source removes LibTorch's CHECK, and must meet Catch2's only after that.
        if "#undef CHECK" in code:
            lines = [line for line in lines if "catch2" not in line]
        kept = [flag for flag in flags if flag == "-DNDEBUG" or not flag.startswith(("-I", "-D"))]
        return Preamble("".join(lines), tuple(kept))

    def precompile(self, folder: str) -> list[str]:
        """Returns the flags that use it."""
        header = Path(tempfile.mkdtemp(dir=folder), "preamble.h")
        header.write_text(self.text, encoding="utf-8")
        command = ["clang", "--no-default-config", *self.flags, "-fpch-instantiate-templates"]
        subprocess.run([*command, "-xc++-header", header, "-o", f"{header}.pch"], check=True)
        return ["-include-pch", f"{header}.pch"]


def check(source: Path, flags: list[str], stamp: Path) -> bool:
    command = ["clang-tidy", "--quiet", str(source), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout + result.stderr, file=sys.stderr)
    return result.returncode == 0


def check_all(pending: list[tuple[Path, list[str], Path]], jobs: int) -> bool:
    preambles = [Preamble.of(source, flags) for source, flags, _ in pending]
    shared = [each for each, n in Counter(preambles).items() if each.text and n >= LEAST_SHARERS]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        uses = dict(zip(shared, pool.map(lambda each: each.precompile(folder), shared)))
        results = [
            pool.submit(check, source, flags + uses.get(preamble, []), stamp)
            for (source, flags, stamp), preamble in zip(pending, preambles)
        ]
    return all(result.result() for result in results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    commands = read_flags("build-cuda") | read_flags("build")
    version = subprocess.check_output(["clang-tidy", "--version"]).partition(b"Host CPU")[0]
    sources = [file.resolve() for file in arguments.files if file.suffix in (".cpp", ".cu")]
    pending = []
    for source in sources:
        if source not in commands and needs_cuda(source) and not os.environ.get("CI"):
            print(
                f"{source}: skipped until scripts/gpu-check --build-only has run", file=sys.stderr
            )
            continue
        if source not in commands:
            sys.exit(f"{source}: no CMake target compiles this file; add it to one or delete it")
        flags = commands[source]
        stamp = arguments.cache / fingerprint(source, flags, version)
        if not stamp.exists():
            pending.append((source, flags, stamp))

    print(f"clang-tidy: {len(pending)} of {len(sources)} sources changed", file=sys.stderr)
    return 0 if check_all(pending, arguments.jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
