"""xlaunch as a runtime environment, for nodes that lack it.

Ray limits the size of an upload, so the programs and their libraries travel as one archive that is
cut into several Python packages. Each node joins and unpacks them once.
"""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from .errors import Refusal, notice

# "FORMAT:DIGEST:PARTS"
VARIABLE = "XLAUNCH_RAY_PACKAGE"
FORMAT = "1"
# `ray job submit` takes 100 MiB at a time.
PART_BYTES = 90 << 20
# Libraries that others load by name while they run, and that ldd therefore misses.
COMPANIONS = {
    "libmkl_core": r"libmkl_(vml_)?(def|mc3|avx\w*|cmpt)\.so\.\d+",
    "libmkl_rt": r"libmkl_(core|intel_lp64|intel_thread|gnu_thread|sequential)\.so\.\d+",
    "libcudnn": r"libcudnn_\w+\.so\.\d+",
    "libnvrtc": r"libnvrtc-builtins\.so\.[\d.]+",
}


def programs_folder() -> Path:
    """That of the xlaunch that started this, or else the one around this package."""
    return Path(os.environ.get("XLAUNCH_PROGRAMS") or Path(__file__).resolve().parents[1])


def find_libraries(programs: list[Path]) -> list[Path]:
    """Those of the system, such as the C library and the GPU's driver, are each node's own."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    linked = {Path(path) for path in re.findall(r"=> (/.+) \(0x", listing)}
    pending = [path for path in linked if not re.match(r"(/usr)?/lib(64)?/", str(path))]
    found: dict[str, Path] = {}
    while pending:
        library = pending.pop()
        if found.setdefault(library.name, library) is not library:
            continue
        if pattern := COMPANIONS.get(library.name.partition(".")[0]):
            pending += [
                each for each in library.parent.iterdir() if re.fullmatch(pattern, each.name)
            ]
    return sorted(found.values())


def pack(folder: Path, with_libraries: bool) -> Path:
    """Returns the file that describes the runtime environment."""
    source = Path(__file__).resolve().parent
    home = programs_folder()
    programs = sorted([*home.glob("xlaunch"), *home.glob("xlaunch-*")])
    if not programs:
        raise Refusal(f"{home} holds no xlaunch to pack; run `xlaunch ray --pack`")
    folder = folder.absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise Refusal(f"--pack={folder} is not empty; name a new folder")
        files = {f"bin/{path.name}": path for path in programs}
        if with_libraries:
            files |= {f"lib/{path.name}": path for path in find_libraries(programs)}
        digest, parts = write_parts(files, folder)
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__pycache__"))
        description = {
            "py_modules": [str(path) for path in (folder / source.name, *parts)],
            "env_vars": {VARIABLE: f"{FORMAT}:{digest}:{len(parts)}"},
        }
        (folder / "runtime_env.json").write_text(json.dumps(description, indent=2) + "\n")
    except OSError as error:
        raise Refusal(f"--pack={folder}: {error.strerror}; name another folder") from error
    return folder / "runtime_env.json"


def write_parts(files: dict[str, Path], folder: Path) -> tuple[str, list[Path]]:
    size = sum(path.stat().st_size for path in files.values())
    notice(f"packing {len(files)} files of {size >> 20} MiB")
    digest = hashlib.sha256()
    parts: list[Path] = []
    with tempfile.TemporaryFile(dir=folder) as whole:
        with tarfile.open(fileobj=whole, mode="w:gz", compresslevel=1, dereference=True) as archive:
            for name, path in files.items():
                archive.add(path, name)
        whole.seek(0)
        while block := whole.read(PART_BYTES):
            parts.append(folder / f"xlaunch_part_{len(parts)}")
            parts[-1].mkdir()
            (parts[-1] / "__init__.py").touch()
            (parts[-1] / "bytes").write_bytes(block)
            digest.update(block)
    return digest.hexdigest()[:16], parts


def locate(folder: str) -> tuple[str, dict[str, str]]:
    """This node's xlaunch and the variables that it needs: the packed one, or that in `folder`."""
    version, _, rest = os.environ.get(VARIABLE, "").partition(":")
    if not version:
        return f"{folder}/xlaunch", {}
    if version != FORMAT:
        raise RuntimeError(f"{VARIABLE} has format {version}; run `xlaunch ray --pack` again")
    digest, _, count = rest.partition(":")
    specs = [importlib.util.find_spec(f"xlaunch_part_{index}") for index in range(int(count))]
    parts = [Path(spec.origin).with_name("bytes") for spec in specs if spec and spec.origin]
    if len(parts) != int(count):
        raise RuntimeError("the runtime environment lacks some py_modules that --pack listed")
    # Within Ray's own copy of a part, and so removed with it.
    home = parts[0].with_name(f"unpacked-{digest}")
    if not home.exists():
        unpack(parts, home)
    path = [str(home / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return str(home / "bin/xlaunch"), {"LD_LIBRARY_PATH": ":".join(path)}


def unpack(parts: list[Path], home: Path) -> None:
    """Another job on this node may be doing the same."""
    with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
        with tempfile.TemporaryFile(dir=scratch) as whole:
            for part in parts:
                whole.write(part.read_bytes())
            whole.seek(0)
            with tarfile.open(fileobj=whole) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                archive.extractall(f"{scratch}/files")
        try:
            os.rename(f"{scratch}/files", home)
        except OSError:
            if not home.exists():
                raise
