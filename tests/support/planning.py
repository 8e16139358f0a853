"""Runs the commands that start no training, apart from the user's own settings."""

import json
import subprocess

from support.launching import Lab
from support.product import XLAUNCH

# TinyLlama-1.1B's shape.
TINY_LLAMA = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}
LLAMA_7B = TINY_LLAMA | {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_key_value_heads": 32,
}
# Its training state is larger than any machine's memory or disk.
GIANT = TINY_LLAMA | {"hidden_size": 65536, "intermediate_size": 262144, "num_hidden_layers": 100}


def job(strategy, ranks, precision="bf16", **others):
    """Values to expect of a plan."""
    return {"strategy": strategy, "world_size": ranks, "precision": precision, **others}


class Plan(dict):
    """What `plan --json` printed."""

    stderr = ""

    def value(self, name):
        return self["settings"][name]["value"]

    def source(self, name):
        return self["settings"][name]["source"]

    def pick(self, names):
        """Each name's resolved value, or else that of the setting."""
        return {name: self[name] if name in self else self.value(name) for name in names}

    @property
    def idle(self):
        return {entry["name"] for entry in self["without_effect"]}


class Planner(Lab):
    def __init__(self, folder):
        super().__init__(folder)
        self.xlaunch = XLAUNCH
        self.environment["XLAUNCH_CACHE_DIR"] = str(folder / "cache")
        self.model("model", TINY_LLAMA)

    def model(self, name, config):
        return self.write(f"{name}/config.json", json.dumps(config)).parent

    @staticmethod
    def words(*arguments):
        """A text among the arguments is split at spaces, unless it is JSON or in a list."""
        words = []
        for argument in arguments:
            if isinstance(argument, str):
                words += argument.split()
            elif isinstance(argument, list):
                words += argument
            else:
                words.append(json.dumps(argument) if isinstance(argument, dict) else argument)
        return words

    def call(self, *arguments, status=0, env=None, **options):
        result = subprocess.run(
            [self.xlaunch, *self.words(*arguments)],
            cwd=self.folder,
            env=self.environment | (env or {}),
            capture_output=True,
            text=True,
            timeout=300,
            **options,
        )
        assert result.returncode == status, result.stderr
        return result

    def plan(self, *arguments, device="h100", model="model"):
        hardware = f"--assume_device {device}" if device else ""
        result = self.call("plan --json --model_name_or_path", [model], hardware, *arguments)
        plan = Plan(json.loads(result.stdout))
        plan.stderr = result.stderr
        return plan

    def refusal(self, *arguments, device="h100"):
        hardware = f"--assume_device {device}" if device else ""
        result = self.call("plan --model_name_or_path model", hardware, *arguments, status=2)
        assert result.stdout == ""
        return result.stderr.splitlines()[-1]
