"""Creates a conda environment with py-rattler, on machines that have no conda of any kind."""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def create(prefix: Path, specs: list[str]) -> None:
    overrides = rattler.VirtualPackageOverrides.from_env()
    records = await rattler.solve(
        ["conda-forge"],
        [rattler.MatchSpec(spec, strict=False) for spec in specs],
        virtual_packages=rattler.VirtualPackage.detect(overrides),
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads may still call into Python, and crash it if it is shutting down.
    os._exit(0)
