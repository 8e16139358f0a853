"""scripts/install and find_package. The libraries are the build's own, not downloaded again;
scripts/package-check does it all for real."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from support.packaging import VERSION, dynamic_entries, output
from support.product import BIN, ROOT, XLAUNCH

TOOLS = Path((ROOT / "build/.configured").read_text().strip().removeprefix(f"{ROOT} "))
# It is called as `micromamba create --yes --prefix PREFIX ... SPEC...`.
CONDA = """#!/bin/sh
mkdir "$4" && echo "$@" >"$4/arguments"
[ -z "$LIBRARIES" ] || ln -s "$LIBRARIES/include" "$LIBRARIES/lib" "$LIBRARIES/share" "$4"
"""


def install(prefix, libraries=TOOLS):
    conda = prefix.parent / "micromamba"
    conda.write_text(CONDA)
    conda.chmod(0o755)
    return subprocess.run(
        [ROOT / "scripts/install", prefix.name],
        env=os.environ | {"PATH": f"{conda.parent}:{os.environ['PATH']}", "LIBRARIES": libraries},
        cwd=prefix.parent,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("install") / "my tools"
    result = install(prefix)
    assert (result.returncode, result.stdout) == (0, f"{prefix}/bin/xlaunch\n"), result.stderr
    return prefix


def test_it_holds_every_program_and_recipe(prefix):
    def files(folder, pattern):
        return {path.relative_to(folder) for path in folder.glob(pattern)}

    assert os.listdir(prefix / "bin") == ["xlaunch"]
    for source, copy, pattern in [
        (BIN, "libexec/xlaunch", "xlaunch*"),
        (ROOT / "apps/ray", "libexec/xlaunch", "xlaunch_ray/*.py"),
        (ROOT / "configs", "share/xlaunch/configs", "**/*.yaml"),
        (ROOT / "runtime/include", "include", "**/*.h"),
    ]:
        assert files(prefix / copy, pattern) == files(source, pattern) != set()
    for shell, path in [
        ("bash", "bash-completion/completions/xlaunch"),
        ("zsh", "zsh/site-functions/_xlaunch"),
    ]:
        assert (prefix / "share" / path).read_text() == output(XLAUNCH, "completion", shell)


def test_no_library_is_sought_outside_it(prefix):
    home = prefix / "libexec/xlaunch"
    for program in [home / "xlaunch", *home.glob("xlaunch-*"), *prefix.glob("lib/*.so.*")]:
        (path,) = dynamic_entries(program, "RPATH")
        assert re.fullmatch(r"\$ORIGIN/(\.\./libexec/xlaunch/)?libraries/lib", path)
    specs = (home / "libraries/arguments").read_text().partition("conda-forge")[2].split()
    names = {spec.partition("=")[0] for spec in specs}
    assert {"libtorch", "libparquet", "libhwloc", "libstdcxx"} <= names
    assert not {"gxx", "cmake", "catch2", "libboost-devel"} & names
    for spec in specs:
        assert (TOOLS / f"conda-meta/{spec.replace('=', '-')}.json").exists()


def test_it_trains_from_elsewhere(prefix, tmp_path):
    bare = {"PATH": "/usr/bin:/bin", "HOME": tmp_path, "HF_HUB_OFFLINE": "1"}
    train = ["--cpu", "train", "--max_steps", "1", "--output_dir", "run"]
    output(prefix / "bin/xlaunch", *train, env=bare, cwd=tmp_path)
    assert json.loads((tmp_path / "run/summary.json").read_text())["strategy"] == "ddp"


def configure(prefix, source, build):
    return subprocess.run(
        [
            *(TOOLS / "bin/cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"),
            *("-GNinja", f"-DCMAKE_MAKE_PROGRAM={TOOLS}/bin/ninja"),
            f"-DCMAKE_CXX_COMPILER={TOOLS}/bin/g++",
        ],
        capture_output=True,
        text=True,
    )


def test_find_package_builds_the_example(prefix, tmp_path):
    result = configure(prefix, prefix / "share/xlaunch/examples", tmp_path)
    assert result.returncode == 0, result.stderr
    output(TOOLS / "bin/ninja", "-C", tmp_path)
    assert str(ROOT) not in (tmp_path / "build.ninja").read_text()
    job = [prefix / "bin/xlaunch", "--cpu", "--num_processes", "2", tmp_path / "spiral", "run"]
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output(*job, cwd=tmp_path))]
    assert losses[-1] < 0.1 * losses[0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (f"find_package(xlaunch {VERSION} REQUIRED)\n" * 2, None),
        ("find_package(xlaunch 99 REQUIRED)", VERSION),
        ("set(TORCH_INSTALL_PREFIX ${CMAKE_SOURCE_DIR})\nfind_package(xlaunch REQUIRED)", "1.13.1"),
    ],
    ids=["twice", "another xlaunch", "another LibTorch"],
)
def test_find_package_checks_versions(prefix, tmp_path, lines, message):
    torch = tmp_path / "share/cmake/Torch"
    torch.mkdir(parents=True)
    (torch / "TorchConfigVersion.cmake").write_text("set(PACKAGE_VERSION 1.13.1)")
    start = "cmake_minimum_required(VERSION 3.25)\nproject(user NONE)\n"
    (tmp_path / "CMakeLists.txt").write_text(start + lines)
    result = configure(prefix, tmp_path, tmp_path / "build")
    assert (result.returncode == 0) == (message is None), result.stderr
    assert (message or "") in result.stderr


def test_a_failed_upgrade_replaces_nothing_and_the_next_one_cleans_up(tmp_path):
    prefix, home = tmp_path / "prefix", tmp_path / "prefix/libexec/xlaunch"
    (home / "libraries-old").mkdir(parents=True)
    (home / "xlaunch").write_text("old")
    result = install(prefix, libraries="")
    assert result.returncode == 1
    assert "lacks libraries, so nothing was replaced" in result.stderr
    assert (home / "xlaunch").read_text() == "old"

    assert install(prefix).returncode == 0
    assert output(prefix / "bin/xlaunch", "--version") == f"xlaunch {VERSION}\n"
    assert not (home / "libraries-old").exists()


def test_it_leaves_another_installation_alone(tmp_path):
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/bin/xlaunch").write_text("the wheel's")
    result = install(tmp_path / "venv")
    assert result.returncode == 1
    assert "is another installation" in result.stderr


def test_the_packages_use_the_versions_that_are_tested():
    def pins(specs):
        return dict(re.match(r"([^ =]+)[ =]?(\d+(?:\.\d+)*)?", spec).groups() for spec in specs)

    def environment(name):
        return pins(
            yaml.safe_load((ROOT / f"scripts/setup/{name}.yml").read_text())["dependencies"]
        )

    needs = yaml.safe_load((ROOT / "scripts/packaging/conda/recipe.yaml").read_text())[
        "requirements"
    ]
    build, recipe = environment("build"), pins(needs["build"] + needs["host"])
    for package in (recipe, environment("launcher")):
        assert all(build.get(name, version) == version for name, version in package.items())
    assert set(build) - set(recipe) == {"cxx-compiler", "gxx", "mold", "catch2"}
