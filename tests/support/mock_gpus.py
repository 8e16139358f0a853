"""Machines with GPUs, as tests/env/fake_nvml describes them, and a CUDA build's launcher."""

import shutil

from support.planning import Planner
from support.product import BIN, BUILD, ROOT


def uuid(index, kind="GPU", last="a"):
    return f"{kind}-{str(index) * 8}-0000-4000-8000-00000000000{last}"


class GpuMachine(Planner):
    def __init__(self, folder):
        super().__init__(folder)
        del self.environment["CUDA_VISIBLE_DEVICES"]
        self.environment["LD_LIBRARY_PATH"] = str(ROOT / "build/tests/fake-nvml")
        self.environment["FAKE_NVML_STATE"] = str(folder)

    def having(self, name, **state):
        """`used_1=4096` gives card 1 that state."""
        self.environment["FAKE_NVML"] = name
        for key, number in state.items():
            self.write(key.replace("_", "."), str(number))
        return self

    def with_cuda(self, worker="true"):
        """From now on runs a CUDA build's launcher, whose worker is that shell text."""
        folder = self.folder / "bin"
        if not folder.exists():
            folder.mkdir()
            shutil.copy(BUILD / "tests/xlaunch-cuda", folder / "xlaunch")
            (folder / "xlaunch-prepare").symlink_to(BIN / "xlaunch-prepare")
        self.script(worker).rename(folder / "xlaunch-worker")
        self.xlaunch = folder / "xlaunch"
        return self

    def start(self, *arguments, **options):
        return super().start(*arguments, program=(self.xlaunch,), **options)
