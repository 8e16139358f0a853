"""How pip builds xlaunch from a clone or a git URL: by `scripts/package`, which brings a compiler.

That script comes back here with its tools in place, and scikit-build-core then does the work.
"""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[2] / "package"


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """`--config-settings package=local-wheel` chooses another of that script's wheels."""
    if "XLAUNCH_PREFIX" in os.environ:
        from scikit_build_core import build

        return str(build.build_wheel(wheel_directory, config_settings, metadata_directory))
    kind = (config_settings or {}).get("package", "wheel")
    # pip's isolation would hide the tools' packages, and its tracker forbid the second call of pip.
    outer = ("PYTHONPATH", "PIP_BUILD_TRACKER")
    environment = {name: value for name, value in os.environ.items() if name not in outer}
    command = [PACKAGE, "--output", wheel_directory, kind]
    return Path(subprocess.check_output(command, env=environment, text=True).strip()).name
