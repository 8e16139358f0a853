"""Counts a worker's signs of progress: steps, passes, batches, collectives and imports."""

from __future__ import annotations

import atexit
import os
import sys
from types import FrameType
from typing import Any

from . import reporter
from .calls import Calls, Groups
from .collectives import Collectives
from .guard import Guard, keep_package_from_compiler
from .models import Models
from .tally import Tally

# A forward pass, the ranks' first meeting, and a part of the native engine's compilation.
LONG_CALLS = ("_call_impl", "init_process_group", "compile_batch")


def new_calls(frame: FrameType | None) -> int:
    """Counts the running calls of LONG_CALLS that have not been seen yet."""
    count = 0
    while frame is not None:
        # The flag is a mark that ends with the call. It keeps debuggers off these lines of torch.
        if frame.f_trace_lines and frame.f_code.co_name in LONG_CALLS:
            frame.f_trace_lines = False
            count += 1
        frame = frame.f_back
    return count


def keep_bytecode() -> None:
    """Fills the launcher's cache where imports do not, as under PYTHONDONTWRITEBYTECODE."""
    package = os.path.dirname(__file__)
    cached = __spec__.cached or ""
    if os.path.islink(os.path.dirname(cached)) and not os.path.exists(cached):
        import compileall

        compileall.compile_dir(os.path.dirname(package), quiet=2)


class Probe:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.torch = sys.modules["torch"]
        self.pid = os.getpid()
        self.guard = Guard()
        self.tally = Tally(self.torch, self.guard)
        self.models = Models(self.torch, self.guard, folder)
        self.reporter = reporter.Reporter(folder, "worker.json", self.describe)
        self.collectives: Collectives | None = None
        self.beats = 0
        self.backwards = 0
        self.backwards_at_step = -1
        self.reads: list[None] = []
        # What only the reporter's thread notices.
        self.moves = 0

    def start(self) -> None:
        try:
            self.calls = Calls(self.folder, Groups())
        except BlockingIOError:
            return  # A wrapper script has started another program with torch, which has the probe.
        self.guard.call(self.install)
        self.reporter.start()
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=lambda: setattr(self.guard, "is_on", False))

    def stop(self) -> None:
        if os.getpid() == self.pid:
            self.guard.call(self.tally.finish)
            self.reporter.stop()
            self.guard.call(keep_bytecode)

    def install(self) -> None:
        torch, guard = self.torch, self.guard
        keep_package_from_compiler()
        if torch.distributed.is_available():
            self.collectives = Collectives(torch, guard, self.calls, self.tally)
            self.collectives.install()
        guard.wrap(torch.autograd, "_engine_run_backward", self.begin_backward, self.end_backward)
        self.models.install()
        data = torch.utils.data
        guard.wrap(
            data.dataloader._BaseDataLoaderIter, "__next__", self.begin_batch, self.end_batch
        )
        with open(reporter.__file__, encoding="utf-8") as file:
            loop = reporter.LoaderLoop(self.folder, file.read(), file.name)
        data._utils.worker._worker_loop = loop
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self.after_optimizer)

    def begin_backward(self, outputs: Any, _: Any) -> list[Any]:
        self.beats += 1
        self.backwards += 1
        self.tally.begin_backward()
        self.models.begin_backward()
        return self.collectives.begin_backward(outputs) if self.collectives else []

    def end_backward(self, marks: list[Any], _: Any) -> None:
        self.beats += 1
        if self.collectives:
            self.collectives.end_backward(marks)

    def begin_batch(self, iterator: Any, _: Any) -> Any:
        self.reads.append(None)
        return self.tally.begin_batch(iterator)

    def end_batch(self, begun: Any, batch: Any) -> None:
        self.beats += 1
        self.reads.pop()
        self.tally.end_batch(begun, batch)
        self.models.end_batch(batch)

    def after_optimizer(self, optimizer: Any, *_: Any) -> None:
        if not self.torch.compiler.is_dynamo_compiling():
            self.guard.call(self.end_step, optimizer)

    def end_step(self, optimizer: Any) -> None:
        """Several optimizers that follow one backward pass make one step."""
        self.beats += 1
        if self.backwards != self.backwards_at_step or self.backwards == 0:
            self.backwards_at_step = self.backwards
            self.tally.end_step(optimizer)
            self.calls.note_step(self.tally.steps)

    def describe(self) -> dict[str, Any]:
        return self.guard.call(self.observe) or {"error": self.guard.error}

    def observe(self) -> dict[str, Any]:
        self.moves += sum(map(new_calls, sys._current_frames().values()))
        collectives = self.collectives
        counts = self.calls.groups.counts() if collectives else {}
        beats = self.beats + (collectives.beats if collectives else 0) + sum(counts.values())
        return {
            "beats": beats + self.moves + len(sys.modules),
            "has_begun": beats > 0 or bool(counts),
            "is_training": self.tally.steps > 0 or self.backwards > 1,
            "waits_for_peers": bool(collectives and collectives.waits),
            "waits_for_data": bool(self.reads),
            "counts": self.calls.groups.comparable(counts),
            "tally": self.tally.read(),
        }
