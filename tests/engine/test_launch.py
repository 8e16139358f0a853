"""What `--engine native` does to a launch, and what it refuses."""

import json
import re
import sys

import pytest
from support.engine import Workshop, assert_same_training
from support.product import BIN, ROOT

TRAINER = """
import sys, json, transformers
given = json.loads(sys.argv[1])
arguments = transformers.TrainingArguments("out", max_steps=1, use_cpu=True, **given)
model = transformers.AutoModelForCausalLM.from_pretrained("llama")
rows = [{"input_ids": [1, 2], "labels": [1, 2]}]
transformers.Trainer(model, arguments, train_dataset=rows).train()
"""


@pytest.fixture
def shop(tmp_path):
    shop = Workshop(tmp_path)
    yield shop
    shop.close()


def test_without_the_flag_nothing_changes(shop):
    script = shop.write("look.py", "import sys; print('xlaunch' in sys.modules)")
    assert shop.run(script).out == "False\n"
    assert shop.run("--engine", "none", script).out == "False\n"
    job = shop.run("--strategy", "zero3", script, status=2)
    assert "applies to a script only with --engine native" in job.err


def test_the_scripts_own_path_and_sitecustomize_stay(shop):
    shop.write("own/sitecustomize.py", "MINE = True")
    code = "import sys, sitecustomize; print(sitecustomize.MINE, '/_entry' in str(sys.path))"
    own = {"PYTHONPATH": str(shop.folder / "own")}
    for probe in ("true", "false"):
        job = shop.run("--engine=native", f"--probe={probe}", shop.write("look.py", code), env=own)
        assert job.out == "True False\n"


def test_the_manuals_loop_learns_under_either_launcher(shop):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/python-api.md").read_text(), re.DOTALL)
    script = shop.write("loop.py", code[1])
    job = shop.run("--num_processes=2", "--engine=native", script)
    assert float(re.search(r"step 100: loss (\S+)", job.out)[1]) < 0.5

    script.write_text(code[1].replace("first, 100", "first, 150"))
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    )
    job = shop.run(
        "--nproc-per-node=3", script, program=torchrun, env={"PYTHONPATH": str(BIN / "python")}
    )
    assert set(re.findall(r"step (\d+)", job.out)) == {"150"}


def test_the_launchs_deepspeed_file_and_the_scripts_fsdp_plugin_apply(tmp_path):
    shop = Workshop(tmp_path, ["llama"])
    warmup = {"total_num_steps": 6, "warmup_num_steps": 2, "warmup_max_lr": "auto"}
    config = {
        "zero_optimization": {"stage": 1},
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 0.5,
        "train_micro_batch_size_per_gpu": 7,
        "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
        "scheduler": {"type": "WarmupDecayLR", "params": warmup},
    }
    flags = (
        "--use_deepspeed",
        "--deepspeed_config_file",
        shop.write("ds.json", json.dumps(config)),
    )
    job = shop.engine(2, "left_to_a_file.py", "by-file", "file", flags=flags).finish()
    assert "plan for LlamaForCausalLM: zero1" in job.err
    assert re.search(r"no effect on a script: \S+ train_micro_batch_size_per_gpu\n", job.err)
    job = shop.engine(2, "left_to_a_file.py", "by-plugin").finish()
    assert "plan for LlamaForCausalLM: zero3" in job.err
    shop.plain("left_to_a_file.py", "plain")
    for name in ("by-file", "by-plugin"):
        assert_same_training(tmp_path / name, tmp_path / "plain")


def test_a_script_that_prepares_nothing_is_told(shop):
    job = shop.run("--engine", "native", shop.write("idle.py", "import torch"))
    assert "--engine native had no effect" in job.err


def test_a_mesh_that_the_ranks_cannot_hold_is_refused_before_they_start(shop):
    script = shop.write("never.py", "print('started')")
    job = shop.run("--num_processes=2", "--engine=native", "--tp_size=3", script, status=2)
    assert "tp_size 3 does not divide the world size of 2" in job.err
    assert job.out == ""


def test_split_rows_are_refused_before_the_ranks_start(shop):
    script = shop.write("never.py", "print('started')")
    file = shop.write(
        "cp.yaml", "distributed_type: FSDP\nparallelism_config: {parallelism_config_cp_size: 2}\n"
    )
    launch = ("--cpu", "--num_processes=2", "--engine=native", "--config_file", file)
    assert "only `xlaunch train` splits rows" in shop.run(*launch, script, status=2).err


@pytest.mark.parametrize(
    ("library", "version"), [("accelerate", "1.14.0"), ("accelerate", "2.0.0")]
)
def test_other_versions_are_refused(shop, library, version):
    shop.write(f"{library}/__init__.py", f"__version__ = '{version}'")
    job = shop.run("--engine=native", shop.write("old.py", f"import {library}"), status=2)
    assert f"does not work with {library} {version}; install 'accelerate>=1.15,<2'" in job.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optim": "adafactor"}, "the optimizer Adafactor needs whole parameters"),
        ({"deepspeed": {"zero_optimization": {"stage": 4}}}, "must be 0, 1, 2 or 3"),
    ],
)
def test_a_refusal_is_one_message_and_is_not_restarted(tmp_path, arguments, message):
    shop = Workshop(tmp_path, ["llama"])
    flags = ("--num_processes=2", "--engine=native", "--max_restarts=3")
    job = shop.run(*flags, shop.write("train.py", TRAINER), json.dumps(arguments), status=2)
    assert job.err.count(message) == 1
    assert "Traceback" not in job.err
    assert "restart" not in job.err
