"""The source is a row of rooms, and each includes only rooms before it."""

import re
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

import pytest
from support.product import ROOT

WITHOUT_TORCH = [
    "env/base",
    "env/process",
    "env/machine",
    "env/worker",
    "env/net",
    "env/report",
    "runtime/tensors",
    "runtime/formats",
    "runtime/text",
    "runtime/job/settings",
    "runtime/job/import",
    "runtime/job/model",
    "runtime/job/adapter",
    "runtime/job/plan",
    "runtime/telemetry",
    "runtime/folder",
    "runtime/resolve",
    "runtime/hub",
    "runtime/data/files",
    "runtime/data/rows",
    "runtime/data/examples",
    "runtime/data/chat",
    "runtime/data/encoding",
    "runtime/gguf",
    "runtime/track",
    "runtime/rewards",
    "runtime/prepare",
    "runtime/store",
    "runtime/script",
]
WITH_TORCH = [
    "runtime/include",
    "runtime/kernels",
    "runtime/gpu",
    "runtime/comm",
    "runtime/agent",
    "runtime/stage",
    "runtime/blocks",
    "runtime/engine",
    "runtime/optim",
    "runtime/checkpoint",
    "runtime/learner",
    "runtime/snapshot",
    "runtime/generate",
    "runtime/objectives",
    "runtime/train",
    "runtime/library",
    "runtime/python",
]
LAUNCHER = [
    "launcher/os",
    "launcher/options",
    "launcher/supervisor",
    "launcher/monitor",
    "launcher/probe",
    "launcher/pace",
    "launcher/output",
    "launcher/rendezvous",
    "launcher/cluster",
    "launcher/memory",
    "launcher/host",
    "launcher/plan",
    "launcher/watch",
]
PROGRAMS_WITHOUT_TORCH = ["apps/xlaunch", "apps/prepare", "apps/parquet"]
PROGRAMS_WITH_TORCH = ["apps/worker", "apps/examples"]
ROOMS = WITHOUT_TORCH + WITH_TORCH + LAUNCHER + PROGRAMS_WITHOUT_TORCH + PROGRAMS_WITH_TORCH
TORCH_ROOMS = WITH_TORCH + PROGRAMS_WITH_TORCH

# Rooms that stay unknown to a room although they come before it.
HIDDEN = {
    "runtime/engine": ["runtime/blocks"],
    "runtime/learner": ["runtime/blocks"],
    "runtime/blocks": ["runtime/job/plan", "runtime/comm", "runtime/agent"],
}

SOURCES = sorted(
    str(path.relative_to(ROOT))
    for top in ("env", "runtime", "launcher", "apps")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".h", ".cpp", ".cu", ".cuh")
)


def room_of(file):
    rooms = [room for room in ROOMS if file.startswith(f"{room}/")]
    assert rooms, f"{file} lies in no room; add its folder to this test"
    return rooms[0]


def includes(file):
    return re.findall(r'^\s*#\s*include\s+["<]([^">]+)', (ROOT / file).read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def graph():
    """The project's own headers that each source includes."""
    known = set(SOURCES)
    return {
        file: [
            path
            for name in includes(file)
            for path in (name, f"runtime/include/{name}")
            if path in known
        ]
        for file in SOURCES
    }


def may_use(room, other):
    if other in HIDDEN.get(room, ()) or (other in TORCH_ROOMS and room not in TORCH_ROOMS):
        return False
    return ROOMS.index(other) <= ROOMS.index(room)


def test_a_room_includes_only_rooms_before_it(graph):
    breaches = [
        f"{file} includes {header}"
        for file, headers in graph.items()
        for header in headers
        if not may_use(room_of(file), room_of(header))
    ]
    assert not breaches, "\n".join(breaches)


def test_no_header_includes_itself_through_others(graph):
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_own_headers_are_named_from_the_root():
    """Otherwise the tests above would not see them."""
    for file in SOURCES:
        for name in re.findall(r'#\s*include\s+"([^"]+)', (ROOT / file).read_text()):
            assert not ((ROOT / file).parent / name).exists(), f"{file} includes {name}"


def test_only_the_workers_rooms_name_libtorch():
    for file in SOURCES:
        if room_of(file) not in TORCH_ROOMS:
            assert not [n for n in includes(file) if n.startswith(("ATen/", "c10/", "torch/"))], (
                file
            )


def test_no_header_brings_in_a_library_that_is_slow_to_compile():
    slow = ("boost/asio", "boost/beast", "boost/process", "CLI/", "nlohmann/json.hpp", "yaml-cpp/")
    for file in SOURCES:
        # That one is for the precompiled header.
        if file.endswith(".h") and file != "env/base/json_instances.h":
            assert not [name for name in includes(file) if name.startswith(slow)], file


def test_every_room_exists_and_no_folder_is_crowded():
    assert {room_of(file) for file in SOURCES} == set(ROOMS)
    files = Counter(file.rpartition("/")[0] for file in SOURCES)
    assert {folder: count for folder, count in files.items() if count > 40} == {}


def test_no_two_headers_define_one_type():
    """The linker would mix up their inline functions without a word."""
    places = defaultdict(list)
    for file in (file for file in SOURCES if file.endswith(".h")):
        text = (ROOT / file).read_text()
        space = re.search(r"^namespace (xlaunch\S*) \{", text, re.MULTILINE)
        types = r"^(?:struct|class|enum class) (?:\[\[\w+\]\] )?(\w+)(?: [^;\n]*)? \{"
        for name in re.findall(types, text, re.MULTILINE) if space else ():
            places[space[1], name].append(file)
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
