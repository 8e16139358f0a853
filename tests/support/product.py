"""Where the tests find the built product and the outside files."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("XLAUNCH_BUILD_DIR", ROOT / "build"))
BIN = BUILD / "bin"
XLAUNCH = BIN / "xlaunch"
SANITIZED = (BUILD / "findings").is_dir()
SHARED = ROOT.parent / "shared"


def require(condition, reason):
    """Skips a test that this machine cannot run. In CI, where all must run, fails it instead."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def named_by(variable):
    """A path that scripts/test or .ci/run has installed something at."""
    require(variable in os.environ, f"needs {variable}, which .ci/run sets")
    return Path(os.environ[variable])


def shared(relative):
    path = SHARED / relative
    require(path.exists(), f"needs the outside file ../shared/{relative}")
    return path
