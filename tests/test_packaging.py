"""The package as users get it: built, installed in a new environment and run far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = """
import rangesvc
with rangesvc.annotate("installed range"):
    print(rangesvc.__file__)
"""


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository that holds the working tree, less whatever was built in it."""
    folder = tmp_path_factory.mktemp("source") / "rangesvc"
    built = shutil.ignore_patterns(".*", "__pycache__", "*.so", "*.egg-info", "build", "dist")
    shutil.copytree(ROOT, folder, ignore=built)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Sources"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel_files(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        return {name for name in wheel.namelist() if ".dist-info/" not in name}


def install(requirement, folder):
    """Installs into a new environment, which borrows the dependencies of this one and needs no network."""
    venv.create(folder, symlinks=True)
    # A folder that a .pth file names has its own .pth files ignored, so the editable install stays out.
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--ignore-installed")
    run(folder / "bin/python", "-m", "pip", "install", *options, requirement, cwd=folder)


@pytest.mark.parametrize("origin", ["wheel", "sdist", "git"])
def test_an_installed_copy_records_a_range_outside_the_checkout(origin, source, dist, tmp_path):
    requirements = {
        "wheel": next(dist.glob("*.whl")),
        "sdist": next(dist.glob("*.tar.gz")),
        "git": f"git+{source.as_uri()}",
    }
    env = tmp_path / "env"
    install(requirements[origin], env)

    program = (env / "bin/python", "-c", PROGRAM)
    output = run(env / "bin/rangesvc", "run", "-o", "out.json", "--", *program, cwd=tmp_path)

    assert Path(output.splitlines()[0]).is_relative_to(env)
    events = json.loads((tmp_path / "out.json").read_text())
    assert "installed range" in [event.get("name") for event in events]


def test_a_checkout_that_was_never_built_says_what_to_do(source):
    command = (sys.executable, "-S", "-c", "import rangesvc")
    result = subprocess.run(command, cwd=source, capture_output=True, text=True)
    assert "pip install -e ." in result.stderr.splitlines()[-1]


def test_the_command_prints_the_installed_version(tmp_path):
    output = run(sys.executable, "-m", "rangesvc", "--version", cwd=tmp_path)
    assert output == f"rangesvc {version('rangesvc')}\n"


def test_the_wheel_holds_no_top_level_name_but_rangesvc(wheel_files):
    assert {name.split("/")[0] for name in wheel_files} == {"rangesvc"}


def test_the_wheel_holds_every_module_and_data_file(source, wheel_files):
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in [("rangesvc", "rangesvc"), ("backends", "rangesvc/backends")]
        for path in (source / folder).rglob("*.*")
        if path.suffix not in (".c", ".h", ".pyc")
    }
    assert expected - wheel_files == set()


def test_the_wheel_is_typed_down_to_the_core(wheel_files):
    assert "rangesvc/py.typed" in wheel_files
    assert wheel_files & {"rangesvc/_core.pyi", "rangesvc/_core/__init__.pyi"}


def test_importing_loads_only_the_standard_library_and_the_package(run_python):
    result = run_python("""
        import sys
        before = set(sys.modules)
        import rangesvc
        print(*set(sys.modules) - before)
    """)
    loaded = result.stdout.split()
    assert "rangesvc._core" in loaded
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"rangesvc"}
