import ctypes
import os
import secrets
import sys
from pathlib import Path

# pyarrow's wheel would load the system's libstdc++, which can be too old for PyTorch after it.
if (library := Path(sys.prefix, "lib/libstdc++.so.6")).exists():
    ctypes.CDLL(str(library))

# So that no job makes one in the real home. A Lab has a home of its own instead.
os.environ["XLAUNCH_JOB_TOKEN"] = secrets.token_hex(32)
