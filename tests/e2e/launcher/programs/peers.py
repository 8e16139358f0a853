"""Runs commands through the real torchrun and accelerate in one process, to import them once.

Reads a JSON list of [peer, variables, arguments] from the file given.
"""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import accelerate.commands.launch
import accelerate.utils.launch
import torch.distributed.run
from accelerate.commands.launch import launch_command, launch_command_parser

# accelerate wants these installed even to start a program that never imports them.
accelerate.commands.launch.is_deepspeed_available = lambda: True
sys.modules["deepspeed.launcher.runner"] = SimpleNamespace(DEEPSPEED_ENVIRONMENT_NAME=".unused")
accelerate.utils.launch.is_fp8_available = lambda: True

commands = json.loads(Path(sys.argv[1]).read_text())
for peer, variables, arguments in commands:
    saved = dict(os.environ)
    os.environ.update(variables)
    if peer == "torchrun":
        torch.distributed.run.main(arguments)
    else:
        launch_command(launch_command_parser().parse_args(arguments))
    os.environ.clear()
    os.environ.update(saved)
