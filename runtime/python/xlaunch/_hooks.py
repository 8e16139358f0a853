"""Under `--engine native`, adapts accelerate and transformers as the script imports them."""

from __future__ import annotations

import atexit
import os
import sys
from importlib import import_module
from typing import Any

from xlaunch._refusal import end_job_on_refusal, say

# For each of their modules, the module and function of ours that adapts it.
ADAPTERS = {
    "accelerate": ("_accelerate", "adapt"),
    "transformers.modeling_utils": ("_loading", "adapt"),
    "transformers.trainer_utils": ("_checkpoints", "adapt_search"),
    "transformers.training_args": ("_arguments", "adapt"),
    "transformers.trainer": ("_trainer", "adapt"),
}
_waiting = dict(ADAPTERS)


def adapt(name: str) -> None:
    if adapter := _waiting.pop(name, None):
        getattr(import_module(f"xlaunch.{adapter[0]}"), adapter[1])(sys.modules[name])


def patch_imported() -> None:
    """For the modules that a spare worker has loaded ahead, which no finder has seen."""
    for name in ADAPTERS:
        if name in sys.modules and not getattr(sys.modules[name].__spec__, "_initializing", False):
            adapt(name)


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None and spec.loader is not None:
                self.follow(name, spec.loader)
                return spec
        return None

    @staticmethod
    def follow(name: str, loader: Any) -> None:
        original = loader.exec_module

        def exec_module(module: Any) -> None:
            original(module)
            if module.__name__ == name:
                adapt(name)

        loader.exec_module = exec_module


def note_if_unused() -> None:
    """Not for a helper process of the script's, nor after an error."""
    is_script = os.path.basename(sys.argv[0]) != "-c" and "torch" in sys.modules
    follower = sys.modules.get("xlaunch._backward")
    if is_script and not (follower and follower.has_followed()) and not hasattr(sys, "last_value"):
        say("--engine native had no effect: nothing called Accelerator.prepare or xlaunch.shard")


def install() -> None:
    sys.meta_path.insert(0, Finder())
    end_job_on_refusal()
    atexit.register(note_if_unused)
    patch_imported()
