"""Runs conda-forge's llama.cpp."""

import re
import subprocess

from support.product import named_by


def llama_cpp(program, *words, until="", cwd=None):
    """Its output and its errors. On a busy machine it may exit before its logging thread has
    printed all, so it runs again unless they match `until`."""
    path = named_by("XLAUNCH_LLAMA_PREFIX") / "bin" / f"llama-{program}"
    for _ in range(30):
        result = subprocess.run(
            [path, *map(str, words)],
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
        )
        texts = result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")
        assert result.returncode == 0, texts[1][-3000:]
        if any(re.search(until, text) for text in texts):
            return texts
    raise AssertionError(f"llama-{program} never printed {until}: {texts[0]}")
