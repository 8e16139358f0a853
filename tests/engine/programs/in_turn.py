"""Runs several scripts in one process, which saves their imports. Each argument is a command."""

import runpy
import shlex
import sys
from pathlib import Path

from accelerate.state import AcceleratorState
from common import unfinished

for command in unfinished(sys.argv[1:]):
    sys.argv = shlex.split(command)
    runpy.run_path(str(Path(__file__).with_name(sys.argv[0])), run_name="__main__")
    AcceleratorState._reset_state()
