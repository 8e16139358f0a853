"""What the tests of packages, help and completion share."""

import re
import subprocess

from support.product import ROOT, XLAUNCH

VERSION = re.search(r"project\(xlaunch VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def candidates(*words):
    """What completes the last word."""
    lines = output(XLAUNCH, "__complete", *words).splitlines()[1:]
    return [line.partition("\t")[0] for line in lines]


def commands():
    return candidates("")


def dynamic_entries(program, tag):
    """The values of an ELF file's NEEDED or RPATH entries."""
    return re.findall(rf"\({tag}\).*\[(.*)\]", output("readelf", "--dynamic", program))
