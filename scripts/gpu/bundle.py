"""Starts a bundle's programs with its host's PyTorch: bundle.py check|xlaunch ARGUMENT..."""

from __future__ import annotations

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from torch_wheel import find_wheel

BUNDLE = Path(__file__).resolve().parents[2]
PEERS = ("accelerate", "peft", "psutil", "pytest", "transformers", "xdist")
AUTHORITIES = ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def refuse(text: str) -> NoReturn:
    print(f"xlaunch: {text}", file=sys.stderr)
    sys.exit(2)


def prepend(variable: str, *folders: Path | str) -> None:
    os.environ[variable] = ":".join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def use_wheel(packed_for: str) -> None:
    """LibTorch keeps no ABI between releases, so only the very same one will do."""
    wheel = find_wheel()
    if wheel is None or wheel.version != packed_for:
        found = f"has {wheel.version}" if wheel else "has none"
        again = f", or pack again with `--torch {wheel.version}`" if wheel else ""
        refuse(
            f"{BUNDLE} was packed for PyTorch {packed_for}, and {sys.executable} {found}; "
            f"put a python3 with that wheel first in PATH{again}"
        )
    prepend("LD_LIBRARY_PATH", *wheel.library_folders)


def use_peers(folder: str) -> None:
    """Takes the packed transformers, PEFT and pytest, or else the host's own."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    archive = BUNDLE / f"python-{python}.tar.xz"
    if archive.exists():
        extract = [sys.executable, "-W", "ignore", "-m", "tarfile", "--extract"]
        if subprocess.call([*extract, archive, folder]) != 0:
            refuse(f"{archive} is damaged; copy it again")
        prepend("PYTHONPATH", folder)
        sys.path.insert(1, folder)
    elif missing := [name for name in PEERS if not importlib.util.find_spec(name)]:
        refuse(
            f"{sys.executable} lacks {', '.join(missing)}; "
            f"`scripts/gpu-check --pack {python}` puts them into the bundle"
        )


def main(program: str, *arguments: str) -> int:
    packed = json.loads((BUNDLE / "pack.json").read_text())
    use_wheel(packed["torch"])
    # The packed libcurl looks for these in the environment that it came from.
    if not any(name in os.environ for name in AUTHORITIES):
        os.environ["SSL_CERT_FILE"] = str(BUNDLE / "lib/cacert.pem")
    if program == "xlaunch":
        # Python ignores these two, and a program that it becomes would too.
        for number in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(number, signal.SIG_DFL)
        os.execv(BUNDLE / "bin/xlaunch", [str(BUNDLE / "bin/xlaunch"), *arguments])

    os.environ["XLAUNCH_BUILD_DIR"] = str(BUNDLE)
    with tempfile.TemporaryDirectory() as folder:
        use_peers(folder)
        import check

        return check.main(list(arguments), architecture=packed["architecture"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
