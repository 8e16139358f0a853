"""The engine's way into a worker. `xlaunch --engine native` puts this folder on PYTHONPATH.

It brings in the launcher's own copy of the package, and none of that copy's neighbours. A wrapper
script may start any Python 3, so the syntax here is that of 3.6.
"""

import os
import sys


def enter() -> None:
    from importlib.util import module_from_spec, spec_from_file_location

    home = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != home]
    sys.path_importer_cache.pop(home, None)
    if "XLAUNCH_ENGINE" not in os.environ or sys.hexversion < 0x03090000:
        return
    spec = spec_from_file_location("xlaunch", os.path.join(os.path.dirname(home), "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["xlaunch"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["xlaunch"])
    from xlaunch import _hooks

    _hooks.install()


enter()
# The program's own sitecustomize takes this one's place. `site` expects the error if there is none.
del sys.modules[__name__]
__import__(__name__)
