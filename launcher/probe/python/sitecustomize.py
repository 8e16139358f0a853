"""The probe's way into a worker. The launcher puts this folder first on PYTHONPATH.

Python runs this file before the program. It takes the folder off the path again, and waits for the
program to import torch. A wrapper script may start any Python 3, so the syntax here is that of 3.6.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

HOME = os.path.dirname(__file__)


def restore_path() -> None:
    users = os.environ.pop("XLAUNCH_PROBE_PYTHONPATH", None)
    entries = os.environ["PYTHONPATH"].split(os.pathsep)
    place = sys.path.index(HOME)
    del sys.path[place]
    sys.path_importer_cache.pop(HOME, None)
    if users:
        os.environ["PYTHONPATH"] = os.pathsep.join(entry for entry in entries if entry != HOME)
    elif len(entries) > 1:
        # A wrapper's `$PYTHONPATH:more` would have left an empty entry: the working folder.
        os.environ["PYTHONPATH"] = os.pathsep.join("" if e == HOME else e for e in entries)
        if os.getcwd() not in sys.path:
            sys.path.insert(place, os.getcwd())
    elif users is None:
        del os.environ["PYTHONPATH"]
    else:
        os.environ["PYTHONPATH"] = users


def load_probe() -> "ModuleType":
    from importlib.machinery import SourceFileLoader
    from importlib.util import module_from_spec, spec_from_loader

    name = "_xlaunch_probe"
    if name not in sys.modules:
        loader = SourceFileLoader(name, os.path.join(HOME, name, "__init__.py"))
        spec: Any = spec_from_loader(name, loader)
        sys.modules[name] = module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


class TorchFinder:
    """Starts the probe as soon as torch is imported, and then leaves `sys.meta_path`."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.pid = os.getpid()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "torch":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    self.follow(spec.loader)
                return spec
        return None

    def follow(self, loader: "Any") -> None:
        """Finding is not importing: libraries ask whether torch is there."""
        original = loader.exec_module

        def exec_module(module: "ModuleType") -> None:
            vars(loader).pop("exec_module", None)
            original(module)
            if module.__name__ == "torch":
                self.notice_torch()

        loader.exec_module = exec_module

    def notice_torch(self) -> None:
        if "torch" not in sys.modules or self not in sys.meta_path:
            return
        sys.meta_path.remove(self)
        if os.getpid() != self.pid:
            return
        try:
            load_probe().start(self.folder)
        except Exception as error:
            print(f"xlaunch: the probe is off, and the job goes on: {error!r}", file=sys.stderr)


def stand_by(folder: str, orders: str) -> None:
    """Returns once this spare has become a worker."""
    from _xlaunch_probe.spare import Spare

    spare = Spare(folder, orders)
    spare.wait()
    finder = TorchFinder(folder)
    sys.meta_path.insert(0, finder)

    def notice_libraries() -> None:
        """They come into `sys.modules` without an import that a finder would see."""
        finder.notice_torch()
        hooks = sys.modules.get("xlaunch._hooks")
        if hooks is not None:
            hooks.patch_imported()

    spare.begin(notice_libraries)


def enter() -> None:
    folder = os.environ.pop("XLAUNCH_PROBE", None)
    orders = os.environ.pop("XLAUNCH_SPARE", None)
    keeps_journal = os.environ.pop("XLAUNCH_JOURNAL", None)
    if not folder or sys.hexversion < 0x03090000:
        restore_path()
        return
    if keeps_journal:
        __import__("_xlaunch_probe")  # While it is on the path.
    restore_path()
    if orders:
        stand_by(folder, orders)
        return
    sys.meta_path.insert(0, TorchFinder(folder))
    if keeps_journal:
        from _xlaunch_probe.journal import Journal

        sys.meta_path.insert(0, Journal(folder, []))


is_spare = "XLAUNCH_SPARE" in os.environ
try:
    enter()
except BaseException:
    if is_spare:
        os._exit(1)  # `site` would show the error, and then run the program beside the worker.
    raise
# The program's own sitecustomize takes this one's place. `site` expects the error if there is none.
del sys.modules[__name__]
__import__(__name__)
