"""The PyTorch wheel of the running Python, found without the seconds that importing it takes."""

from __future__ import annotations

import importlib.util
import runpy
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Wheel:
    # As PyTorch spells it: 2.11.0+cu130.
    version: str
    # The folder that holds torch/ and NVIDIA's wheels.
    packages: Path

    @property
    def library_folders(self) -> list[Path]:
        return [self.packages / "torch/lib", *sorted(self.packages.glob("nvidia/*/lib"))]


def find_wheel() -> Wheel | None:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    torch = Path(spec.origin).parent
    version = runpy.run_path(str(torch / "version.py"))["__version__"]
    return Wheel(version, torch.parent)
