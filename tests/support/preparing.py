"""Runs `xlaunch preview` and `xlaunch fetch` with caches of their own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from support.product import XLAUNCH

# The built-in model's tokenizer has an id for each byte, then these.
SPECIAL_TOKENS = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
END = 256


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": role, "content": content} for role, content in zip(roles, contents)]


def decode(ids):
    pieces = [bytes([i]) if i < END else SPECIAL_TOKENS[i - END].encode() for i in ids]
    return b"".join(pieces).decode()


def marked(example):
    """A built-in model's example as text, with what is learnt between « and »."""
    ids, opening, closing = [], list("«".encode()), list("»".encode())
    learning = False
    for token, label in zip(example["input_ids"], example["labels"]):
        assert label in (token, -100)
        if learning != (label == token):
            ids += closing if learning else opening
            learning = not learning
        ids.append(token)
    return decode(ids + (closing if learning else []))


class Workspace:
    """A working folder that holds every cache. It is offline until `variables` says otherwise."""

    def __init__(self, folder):
        self.folder = Path(folder)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
        self.variables = inherited | {
            "XLAUNCH_CACHE_DIR": str(self.folder / "cache"),
            "HF_HOME": str(self.folder / "hf"),
            "HF_HUB_OFFLINE": "1",
            "no_proxy": "127.0.0.1",
        }

    def start(self, *arguments):
        return subprocess.Popen(
            [XLAUNCH, *map(str, arguments)],
            cwd=self.folder,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def run(self, *arguments, status=0):
        with self.start(*arguments) as process:
            try:
                output, errors = process.communicate(timeout=300)
            finally:
                process.kill()
        assert status in (None, process.returncode), errors
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def refusal(self, *arguments):
        result = self.run(*arguments, status=2)
        assert result.stdout == ""
        assert len(result.stderr.splitlines()) == 1, result.stderr
        return result.stderr

    def write(self, name, content):
        """Writes bytes, text, or a list of rows as JSON Lines, and returns the name."""
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def built_in_model(self):
        """A copy of the model that the quick start falls back on, in the folder `model`."""
        if not (self.folder / "model").exists():
            scratch = Workspace(self.folder / "fallback")
            scratch.folder.mkdir()
            path = scratch.run("fetch", status=2).stdout.splitlines()[0].split(maxsplit=1)[1]
            shutil.move(path, self.folder / "model")
        return self.folder / "model"

    def job(self, data, model=None):
        """The flags for these rows, or for this path."""
        path = self.write("rows.jsonl", data) if isinstance(data, list) else data
        return ["--model_name_or_path", model or self.built_in_model(), "--data_path", path]

    def examples(self, data, *flags, model=None):
        output = self.run("preview", "--json", *self.job(data, model), *flags).stdout
        return [json.loads(line) for line in output.splitlines()]

    def texts(self, data, *flags):
        return [marked(example) for example in self.examples(data, *flags)]
