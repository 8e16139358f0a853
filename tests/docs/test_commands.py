"""Every `sh` block of the manual runs, page by page as a reader would, on small models."""

import json
import re
import shlex
import shutil

import pytest
from support.desk import STAND_INS, Desk
from support.manual import MANUAL, name_of, shell_blocks
from support.preparing import chat
from support.product import BIN, BUILD, ROOT, XLAUNCH, named_by
from support.training import write_rows

# Lines that cannot run here, by pattern, with the reason. Only their flags and paths are checked.
NOT_RUN = {
    r"^scripts/(test|build)\b": "is what runs these tests",
    r"^scripts/bench ": "takes an hour on a quiet machine",
    r"^(cmake|ctest) ": "is a build of its own",
    r"^scripts/(install|package) |^(pip|micromamba) |\.local\b| example/spiral ": (
        "makes or needs a package; see tests/packages and scripts/package-check"
    ),
    r"^ray job submit |^xlaunch ray ": "needs a Ray cluster; see tests/e2e/clusters",
    r"--push_to_hub|^xlaunch push ": "needs the Hub; see tests/e2e/train/test_shipping.py",
    r"^xlaunch track ": "needs a tracker; see tests/e2e/watch/test_trackers.py",
    r" srun ": "needs a Slurm allocation; see tests/e2e/clusters",
    r"--main_process_ip |--rdzv_endpoint ": "names other hosts; see tests/e2e/launcher",
}
# Lines that run with one more flag.
RUN_WITH = {
    r" (?=# press Ctrl-C near step 12)": (" --max_steps 12 ", "needs a reader to stop it"),
    r"(?<=^xlaunch sbatch) ": (" --dry_run ", "needs Slurm"),
    r"(?<=^xlaunch) (?=--config_file fsdp.yaml train )": (" --cpu ", "needs GPUs"),
}

# What the manual takes the reader to have.
FILES = {
    "job.yaml": "model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct\ndata_path: chats.jsonl\n"
    "output_dir: runs/job\nmax_steps: 2\n",
    "moe.yaml": "model_name_or_path: Qwen/Qwen3-30B-A3B\ndata_path: chats.jsonl\n"
    "output_dir: runs/job\nmax_steps: 1\n",
    "train.py": "import os\nprint(os.environ['RANK'])\n",
    "loop.py": "import torch\n",
    "package/finetune.py": "import os\nprint(os.environ['RANK'])\n",
    "any-executable": '#!/bin/sh\necho "${RANK:?}"\n',
    "fsdp.yaml": "distributed_type: FSDP\nnum_processes: 2\nfsdp_config:\n  fsdp_version: 2\n",
    "fsdp.json": '{"backward_prefetch": "backward_pre"}',
    "zero3.json": '{"zero_optimization": {"stage": 3}, "train_batch_size": "auto"}',
}
CHATS = [{"messages": chat(f"What follows {i}?", f"{i + 1} does.")} for i in range(4)]
DATA_SETS = {
    "HuggingFaceH4/ultrachat_200k": {
        f"data/{split}-00000-of-00001.json": CHATS for split in ("train_sft", "test_sft")
    },
    "yahma/alpaca-cleaned": {"rows.json": [{"instruction": "Count.", "input": "", "output": "1"}]},
}


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("furnished"))
    for name in STAND_INS:
        desk.stand_in(name)
    for name, text in FILES.items():
        desk.write(name, text).chmod(0o755)
    write_rows(desk.folder / "chats.jsonl", CHATS)
    write_rows(desk.folder / "test.jsonl", CHATS[:2])
    write_rows(desk.folder / "notes.jsonl", [{"text": f"Note {i}."} for i in range(4)])
    desk.train("finished", "train job.yaml --logging_steps 1")
    (desk.folder / "build").symlink_to(BUILD)
    (desk.folder / "scripts").mkdir()
    (desk.folder / "scripts/xlaunch").symlink_to(XLAUNCH)
    return desk.folder


@pytest.fixture
def desk(tmp_path, furnished):
    desk = Desk(tmp_path)
    shutil.copytree(furnished, tmp_path, symlinks=True, dirs_exist_ok=True)
    path = f"{BIN}:{desk.environment['PATH']}:{named_by('XLAUNCH_LLAMA_PREFIX')}/bin"
    desk.environment |= {"HOME": str(tmp_path), "PATH": path, "WANDB_MODE": "offline"}
    yield desk
    desk.close()


def flags_in(words):
    return {word.partition("=")[0] for word in words if re.match(r"--\w", word)}


def check_xlaunch(desk, words):
    """Has the program read the words after its name, without starting or contacting anything."""
    if words[0] in ("ray", "requeue", "sbatch"):
        end = words.index("--") if "--" in words else len(words)
        assert flags_in(words[:end]) <= set(re.findall(r"--\w+", desk.call(words[0], "-h").stdout))
        inner = words[end + 1 :]
        if inner:
            check_xlaunch(desk, inner[inner.index("xlaunch") + 1 :] if "srun" in inner else inner)
        return
    desk.call("--version", words)
    if "train" in words:
        desk.call("preview", words[words.index("train") + 1 :])


def check_without_running(desk, line):
    words = shlex.split(line, comments=True)
    for word in words:
        if word.startswith(("scripts/", "configs/", "tests/")):
            assert (ROOT / word).exists(), line
    if words[0].startswith("scripts/"):
        assert all(flag in (ROOT / words[0]).read_text() for flag in flags_in(words)), line
    if "--preset" in words:
        presets = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
        assert words[words.index("--preset") + 1] in [preset["name"] for preset in presets]
    for name, before in ("xlaunch", []), ("xlaunch_ray", ["ray"]):
        if name in words[:-1] and words[words.index(name) - 1] != "--name":
            check_xlaunch(desk, before + words[words.index(name) + 1 :])


def as_run(desk, line):
    """The line for the shell, once the folder holds what it reads."""
    if any(re.search(pattern, line) for pattern in NOT_RUN):
        check_without_running(desk, line)
        return ""
    for pattern, (flag, _) in RUN_WITH.items():
        line = re.sub(pattern, flag, line)
    if re.search(r"train (job|moe)\.yaml", line):
        return f"rm -rf runs/job; {line}"
    if re.search(r"xlaunch (top|report|export|eval) ", line):
        for run in re.findall(r"\bruns/[\w-]+", line):
            line = f"[ -e {run} ] || cp -r finished {run}; {line}"
    return line


@pytest.mark.parametrize("page", [page for page in MANUAL if shell_blocks(page)], ids=name_of)
def test_the_commands_of(page, desk):
    recipes = re.findall(r"configs/\S+\.yaml", str(shell_blocks(page)))
    named = page.read_text() + "".join((ROOT / recipe).read_text() for recipe in recipes)
    for name, files in DATA_SETS.items():
        if name in named:
            desk.serve(name, files)
    for block in shell_blocks(page):
        script = "\n".join(["mkdir -p runs", *(as_run(desk, line) for line in block)])
        # Every question gets its usual answer.
        with desk.write("answers", "\n" * 50).open() as answers:
            desk.run("-exo", "pipefail", "-c", script, program=("bash",), stdin=answers)


def test_every_listed_line_is_still_in_the_manual():
    lines = [line for page in MANUAL for block in shell_blocks(page) for line in block]
    assert [p for p in NOT_RUN | RUN_WITH if not any(re.search(p, line) for line in lines)] == []
