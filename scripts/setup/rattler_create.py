"""Creates a conda environment with py-rattler, on machines that have no conda of any kind."""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path

import rattler


def read_specs(file: Path) -> list[rattler.MatchSpec]:
    """Returns the dependencies of an environment file, which lists them last and flat."""
    lines = file.read_text(encoding="utf-8").partition("dependencies:")[2].splitlines()
    specs = [line.strip()[2:] for line in lines if line.strip().startswith("- ")]
    return [rattler.MatchSpec(spec, strict=False) for spec in specs]


async def create(file: Path, prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], read_specs(file), virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
