"""Gives the portable wheel the tag of its launcher: retag.py WHEEL.

auditwheel asks for a newer system because the engine's core needs libgcc_s from GCC 12. So does the
compiler that the engine needs, and the launcher must stay installable where neither is there.
"""

import sys
from pathlib import Path

from auditwheel.wheeltools import InWheelCtx, add_platforms

wheel = Path(sys.argv[1])
earlier = wheel.stem.rpartition("-")[2].split(".")
with InWheelCtx(wheel) as contents:
    contents.out_wheel = wheel
    contents.out_wheel = add_platforms(contents, ["manylinux_2_28_x86_64"], earlier)
if contents.out_wheel != wheel:
    wheel.unlink()
