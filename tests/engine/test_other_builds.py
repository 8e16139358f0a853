"""The engine beside other builds of PyTorch than its own, for which it compiles itself."""

import os
import shlex
import shutil
import sys

import pytest
from support.engine import Workshop, assert_passed, assert_same_training, figures
from support.packaging import output
from support.product import BIN, ROOT, require, shared

KIT = BIN / "python/xlaunch/_kit"
MODULE_CHECKS = [
    f"{name}:zero3"
    for name in (
        "tied_frozen_and_unused",
        "checkpointing",
        "gradients_look_whole",
        "one_rank_evaluates_and_saves",
        "the_script_writes_to_weights_and_state",
        "optimizers",
        "autocast_and_loss_scaling",
    )
]
USES = ["best_of_evaluations", "lora", "classifier", "accumulating_loop"]


def workshop(folder, variable, kinds=()):
    require(os.environ.get(variable), f"needs a Python in {variable}, as .ci/run gives it")
    require(shutil.which("g++", path="/usr/bin"), "needs the system's g++")
    shop = Workshop(folder, kinds, os.environ[variable])
    cache = os.environ.get("XLAUNCH_TEST_CACHE", str(folder / "cache"))
    shop.environment |= {"PATH": "/usr/bin:/bin", "XLAUNCH_CACHE_DIR": cache}
    return shop


def assert_modules_train(shop, **options):
    job = shop.engine(2, "any_module.py", *MODULE_CHECKS, **options).finish()
    for check in MODULE_CHECKS:
        assert_passed(job, check)
    assert job.err.count("compiling the engine for") <= 1


def test_the_oldest_pytorch_from_conda_forge_and_the_newest_python(tmp_path):
    assert_modules_train(workshop(tmp_path, "XLAUNCH_NEWEST_PYTHON"))


def test_pip_installs_it_beside_pypis_pytorch_and_the_oldest_libraries(tmp_path):
    shop = workshop(tmp_path, "XLAUNCH_PYPI_PYTHON", ["chat", "llama"])
    versions = "import accelerate as a, transformers as t; print(a.__version__, t.__version__)"
    assert output(shop.python, "-c", versions).split() == ["1.15.0", "5.17.0"]

    venv = tmp_path / "venv"
    output(shop.python, "-m", "venv", "--system-site-packages", "--without-pip", venv)
    pip = (venv / "bin/python", "-m", "pip", "install", "--no-index")
    output(*pip, "--config-settings", "package=local-wheel", ROOT)

    del shop.environment["PYTHON_EXEC"], shop.environment["XLAUNCH_CACHE_DIR"]
    launcher = {"program": (venv / "bin/xlaunch",)}
    assert_modules_train(shop, **launcher)
    shop.plain("ordinary.py", "plain", *USES)
    flags = ("--strategy", "zero3")
    job = shop.engine(2, "ordinary.py", "ours", *USES, flags=flags, **launcher).finish()
    assert "runs on native blocks" in job.err
    for name in USES:
        assert_same_training(tmp_path / "ours" / name, tmp_path / "plain" / name)

    # DeepSpeed is not installed here.
    file = shared("cases/4-zero3_bf16.json")
    mesh = shlex.join(
        ["case_5.py", "split", str(shared("cases/5-fsdp_config.json")), "1", "1", "2"]
    )
    shop.engine(
        2, "in_turn.py", shlex.join(["case_4_reply.py", "reply", str(file)]), mesh, **launcher
    ).finish()
    assert figures(tmp_path / "reply")["learning_rate"][5] == pytest.approx(1e-5)
    shop.plain("case_5.py", "whole")
    assert_same_training(tmp_path / "split", tmp_path / "whole")


COMPILE = """
import sys
from pathlib import Path
from xlaunch._compile import Torch, compiled_engine

torch = Torch("2.99", [], Path(sys.argv[1]))
print(compiled_engine(Path("kit"), "digest", ["a/one.cpp", "b/two.cpp"], torch))
"""


@pytest.fixture
def small_kit(tmp_path):
    """Returns a function that has three ranks ask for an engine of two tiny sources."""
    shop = Workshop(tmp_path)
    for name in ("ATen/core/Tensor.h", "ATen/TensorOperators.h", "fmt/format.h", "a/one.cpp"):
        shop.write(f"kit/source/{name}", "")
    shutil.copy(KIT / "libxlaunch_core.so", tmp_path / "kit")
    script = shop.write("compile.py", COMPILE)

    def launch(source, status=0, **variables):
        shop.write("kit/source/b/two.cpp", source)
        arguments = ("--num_processes", 3, "--engine", "native", script, f"{sys.prefix}/lib")
        return shop.run(*arguments, status=status, env=variables)

    yield launch
    shop.close()


def test_ranks_that_start_at_once_compile_once_and_show_progress(small_kit):
    job = small_kit("int two() { return 2; }")
    assert job.err.count("compiling the engine for PyTorch 2.99, once") == 1
    assert "compiling the engine, 2/2" in job.err
    assert job.out.count("libxlaunch_engine.so") == 3
    assert "compiling" not in small_kit("it is not read again").err


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "could not compile the engine for PyTorch 2.99 (see "),
        ({"CXX": "no-such-compiler"}, "there is no no-such-compiler; install g++ 12"),
        ({"XLAUNCH_CACHE_DIR": "/dev/null/cache"}, "set XLAUNCH_CACHE_DIR to a folder of yours"),
    ],
)
def test_a_failure_is_one_message_and_leaves_no_library(small_kit, tmp_path, variables, message):
    job = small_kit("#error", status=2, **variables)
    assert job.err.count(message) == 1
    assert "Traceback" not in job.err
    assert not list(tmp_path.rglob("libxlaunch_engine.so"))
