"""A torch that lacks a private name costs one feature and one warning, and the program runs on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rangesvc.torch import compat

torch = pytest.importorskip("torch")

NEEDS = {name: list(feature.needs.values()) for name, feature in compat.FEATURES.items()}


@pytest.fixture(scope="module")
def outcome():
    """Gives what a feature did without the name at one place, or with every name."""
    child = subprocess.run(
        [sys.executable, Path(__file__).with_name("without_a_name.py"), json.dumps(NEEDS)],
        env={**os.environ, "OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"},  # it forks
        capture_output=True,
        text=True,
    )
    trials = {(each["feature"], each["place"]): each for each in map(json.loads, child.stdout.splitlines())}
    return lambda feature, place=None: trials.get((feature, place)) or pytest.fail(child.stderr)


def test_this_torch_has_every_name():
    assert [feature for feature in NEEDS if not compat.has(feature)] == []


@pytest.mark.parametrize("feature", NEEDS)
def test_with_every_name_the_feature_is_on(outcome, feature):
    assert (outcome(feature)["is_on"], outcome(feature)["warnings"]) == (True, [])


@pytest.mark.parametrize(("feature", "place"), [(name, place) for name in NEEDS for place in NEEDS[name]])
def test_without_a_name_the_feature_is_off_with_one_warning_and_the_same_result(outcome, feature, place):
    trial = outcome(feature, place)
    assert (trial["is_on"], trial["result"]) == (False, outcome(feature)["result"])

    def warning_of(name):
        missing = place.replace(":", ".")
        return f"rangesvc: {compat.FEATURES[name].loss}, because torch {torch.__version__} has no {missing}"

    assert trial["warnings"].count(warning_of(feature)) == 1
    # Another feature that needs the same name may have started too.
    assert all(text.endswith(warning_of(feature).rpartition(" because ")[2]) for text in trial["warnings"])
