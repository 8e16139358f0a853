"""The wheel, installed by pip: that of XLAUNCH_WHEEL, or one from the ordinary build's objects."""

import email
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.launching import Lab
from support.packaging import VERSION, dynamic_entries, output
from support.product import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    build = [ROOT / "scripts/package", "--output", tmp_path_factory.mktemp("dist"), "local-wheel"]
    return Path(os.environ.get("XLAUNCH_WHEEL") or output(*build).strip())


@pytest.fixture(scope="module")
def xlaunch(wheel, tmp_path_factory):
    """In a fresh environment that sees this one's PyTorch."""
    venv = tmp_path_factory.mktemp("wheel") / "my venv"
    output(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", venv)
    output(venv / "bin/python", "-m", "pip", "install", "--no-index", wheel)
    return venv / "bin/xlaunch"


@pytest.fixture
def lab(tmp_path):
    """No environment is activated."""
    lab = Lab(tmp_path)
    lab.environment["PATH"] = "/usr/bin:/bin"
    yield lab
    lab.close()


def test_it_needs_only_the_c_library_that_its_tag_names(wheel, xlaunch):
    with zipfile.ZipFile(wheel) as archive:
        metadata = email.message_from_bytes(archive.read(f"xlaunch-{VERSION}.dist-info/METADATA"))
    assert "Requires-Dist" not in metadata
    for library in dynamic_entries(xlaunch, "NEEDED"):
        assert re.match(r"(lib(c|m|dl|rt|pthread)\.so|ld-linux)", library)
    assert dynamic_entries(xlaunch, "R(?:UN)?PATH") == []
    used = re.findall(r"GLIBC_2\.(\d+)", output("readelf", "--version-info", xlaunch))
    tagged = re.findall(r"manylinux_2_(\d+)", wheel.name)
    assert max(map(int, used)) <= min(map(int, tagged))
    assert wheel.name.startswith(f"xlaunch-{VERSION}-py3-none-")


def test_it_replaces_torchrun(lab, xlaunch):
    script = ROOT / "tests/e2e/launcher/programs/ddp.py"
    job = lab.run("--standalone", "--nproc-per-node=2", script, program=(xlaunch,))
    assert job.out.count("matches one process on 2 ranks") == 2


def test_scripts_get_its_environments_python_unless_that_is_a_tools_own(lab, xlaunch):
    script = lab.write("where.py", "import sys; print(sys.executable)")
    assert str(xlaunch.parent) in lab.run(script, program=(xlaunch,)).out
    named = {"PYTHON_EXEC": sys.executable}
    assert sys.executable in lab.run(script, program=(xlaunch,), env=named).out

    output(sys.executable, "-m", "venv", "--without-pip", lab.folder / "pipx")
    output("cp", xlaunch, lab.folder / "pipx/bin")
    active = {"PATH": str(Path(sys.executable).parent)}
    assert active["PATH"] in lab.run(script, program=("pipx/bin/xlaunch",), env=active).out


def test_it_binds_workers_without_hwloc(lab, xlaunch):
    hidden = {"LD_LIBRARY_PATH": str(lab.write("lib/libhwloc.so.15", "").parent)}
    job = lab.run("--numa_binding=socket", "/bin/true", program=(xlaunch,), env=hidden)
    assert "dividing the CPUs" not in job.err


@pytest.mark.parametrize(
    "words", ["train", "test", "preview", "fetch", "export a b", "sbatch --dry_run -- train"]
)
def test_runtime_commands_say_how_to_get_it(lab, xlaunch, words):
    job = lab.run(*words.split(), program=(xlaunch,), status=2)
    assert job.err.count("\n") == 1
    assert "needs the training runtime" in job.err
    assert "run `scripts/install PREFIX`" in job.err
    assert not (lab.folder / "runs").exists()


def test_a_whole_installation_that_it_hides_is_named(lab, xlaunch):
    for name in ("xlaunch", "xlaunch-worker"):
        lab.write(f"libexec/{name}", "").chmod(0o755)
    whole = lab.folder / "xlaunch"
    whole.symlink_to("libexec/xlaunch")
    path = {"PATH": f"{xlaunch.parent}:{lab.folder}"}
    assert f"run {whole} instead" in lab.run("train", program=(xlaunch,), env=path, status=2).err


def test_it_packs_itself_for_ray_under_any_python(lab, xlaunch):
    lab.run("ray", "--pack", "packed", program=(xlaunch,), env={"PYTHON_EXEC": sys.executable})
    listing = subprocess.check_output(["tar", "tf", lab.folder / "packed/xlaunch_part_0/bytes"])
    assert listing.split() == [b"bin/xlaunch"]
