"""What `profile` decides before the program runs."""

import dataclasses
import os
import sys

import pytest

from rangesvc.cli import main
from rangesvc.cli.profile import _tools


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets the GPUs and the installed tools, each by its tool's name."""
    monkeypatch.chdir(tmp_path)

    def equip(gpus=(), tools=(), folder="path"):
        for name, vendor in _tools._VENDORS.items():
            signs = (str(tmp_path),) if name in gpus else ()
            changed = dataclasses.replace(vendor, signs=signs, usual_root=str(tmp_path / "toolkit"))
            monkeypatch.setitem(_tools._VENDORS, name, changed)
            for variable in vendor.root_variables:
                monkeypatch.delenv(variable, raising=False)
        for name in tools:
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).touch(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "path"))

    equip()
    return equip


def dry_run(capsys, *options):
    code = main(["profile", "--dry-run", *options, "--", sys.executable])
    return code, *capsys.readouterr()


@pytest.mark.parametrize(
    ("gpus", "tools", "folder", "choice"),
    [
        ((), ("nsys", "rocprofv3"), "path", "torch.profiler, since there is no NVIDIA or AMD GPU"),
        (("nsys",), ("nsys", "rocprofv3"), "path", "nsys, since there is an NVIDIA GPU"),
        (
            ("nsys", "rocprofv3"),
            ("rocprofv3",),
            "path",
            "torch.profiler, since there is an NVIDIA GPU but no",
        ),
        (("rocprofv3",), ("nsys", "rocprofv3"), "toolkit/bin", "rocprofv3, since there is an AMD GPU"),
        (("rocprofv3",), ("nsys",), "path", "torch.profiler, since there is an AMD GPU but no rocprofv3"),
    ],
)
def test_auto_goes_by_the_gpu_and_says_so(machine, capsys, gpus, tools, folder, choice):
    machine(gpus, tools, folder)
    _, command, told = dry_run(capsys)
    assert told.startswith(f"rangesvc: recording steps 5 to 14 with {choice}")
    assert f" RANGE_PROFILE={choice.split(',')[0].removesuffix('.profiler')}:" in command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tool", "nsys", "--", sys.executable], "nsys is not on PATH"),
        (["--tool", "rocprofv3", "--", sys.executable], "rocprofv3 is not on PATH"),
        (["--steps", "7", "--", sys.executable], "--steps '7' is not valid"),
        (["--steps", "9:3", "--", sys.executable], "--steps '9:3' is not valid"),
        (["--steps", "", "--", sys.executable], "--steps '' is not valid"),
        (["-o", "old", "--", sys.executable], "old is not empty"),
        (["-o", "old/rank0.json/deeper", "--", sys.executable], "is not a folder"),
        (["--", "train.py"], "Try: python train.py"),
        (["--"], "needs a command"),
    ],
)
def test_bad_usage_gets_one_line_and_changes_nothing(machine, tmp_path, capsys, arguments, message):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/rank0.json").write_text("[]")
    assert main(["profile", *arguments]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.rglob("*")] == ["old", "rank0.json"]


def test_a_dry_run_makes_nothing_and_keeps_clear_of_an_earlier_run(machine, tmp_path, capsys):
    (tmp_path / "rangesvc-profile").mkdir()
    assert f"RANGE_PROFILE=torch:{tmp_path}/rangesvc-profile-2 " in dry_run(capsys)[1]
    assert os.listdir(tmp_path) == ["rangesvc-profile"]


def test_the_users_variables_are_built_on(machine, monkeypatch, capsys):
    monkeypatch.setenv("RANGE_STEPS", "3:")
    monkeypatch.setenv("RANGE_BACKEND", "trace")
    _, command, told = dry_run(capsys, "--modules")
    assert "every step from 3 on" in told
    assert {"RANGE_STEPS=3:", "RANGE_BACKEND=auto,trace", "RANGE_RUN_ATTACH=modules,torch"} <= {
        *command.split()
    }
