"""Only `rangesvc/torch/compat.py` may hold a private name of torch."""

import ast
import re
from pathlib import Path

import pytest

from rangesvc.torch import compat

ROOT = Path(__file__).resolve().parents[2]
COMPAT = ROOT / "rangesvc/torch/compat.py"
TREES = {
    path: ast.parse(path.read_text())
    for folder in ("rangesvc", "backends")
    for path in (ROOT / folder).rglob("*.py")
    if path != COMPAT
}
PRIVATE = re.compile(r"_[A-Za-z]\w*")
PRIVATE_PATH = re.compile(r"(?<![\w.])torch(\.\w+)*\._(?!_)")
# These hold torch's objects in variables, so any private name there that is not ours is taken for torch's.
HANDLES_TORCH = ("rangesvc/torch/", "rangesvc/graphs/", "backends/torch.py", "rangesvc/cli/_self_test.py")
NOT_TORCHS = {
    *("_current_frames", "_getframe"),  # Python's
    *("_always", "_annotate", "_range_target", "_step"),  # ours, from another file
    *(part.removesuffix(".py") for path in TREES for part in path.relative_to(ROOT).parts),
}
OUR_PATHS = re.compile(r"rangesvc\.|torch\._(attach|graph_support)$|(.*\.)?_rangesvc_")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            yield node.attr


def spellings(tree):
    """Each import, attribute and string, with the dots that lead to it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield re.sub(r"sys\.modules(\[|\.get\()'([\w.]+)'[])]", r"\2", ast.unparse(node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def private_names(tree, handles_torch):
    places = [place for feature in compat.FEATURES.values() for place in feature.needs.values()]
    known = {place.replace(":", ".").rpartition(".")[2] for place in places} | {*compat.WRAPPED_CHILDREN}
    ours = {*defined_in(tree), *NOT_TORCHS}
    found = set()
    for text in spellings(tree):
        if OUR_PATHS.match(text):
            continue
        last = text.rpartition(".")[2]
        is_foreign = PRIVATE.fullmatch(last) and last not in ours
        if PRIVATE_PATH.search(text) or (is_foreign and (handles_torch or last in known)):
            found.add(text)
    return found


def test_no_other_file_holds_a_private_name_of_torch():
    found = {}
    for path, tree in TREES.items():
        name = str(path.relative_to(ROOT))
        # The moved modules are named from within rangesvc, whose `torch` is ours.
        if name != "rangesvc/_moved.py" and (names := private_names(tree, name.startswith(HANDLES_TORCH))):
            found[name] = names
    assert found == {}


@pytest.mark.parametrize(
    ("source", "handles_torch"),
    [
        ("import torch._dynamo", False),
        ("from torch.autograd import _anything", False),
        ("torch.cuda._sleep(1)", False),
        ("sys.modules['torch']._C", False),
        ("when_imported('torch._inductor', hook)", False),
        ("frame.f_code.co_name == '_engine_run_backward'", False),
        ("tensor._version", True),
        ("getattr(module, '_buffers')", True),
    ],
)
def test_the_scan_finds_each_way_to_reach_one(source, handles_torch):
    assert private_names(ast.parse(source), handles_torch)


def test_each_name_that_is_asked_of_compat_is_there():
    """A type checker cannot tell, because the probes bind most of them."""
    places = {}
    for feature in compat.FEATURES.values():
        for key, place in feature.needs.items():
            assert places.setdefault(key, place) == place
    asked = {
        text.split(".")[1]
        for tree in TREES.values()
        for text in spellings(tree)
        if re.fullmatch(r"compat\.\w+", text)
    }
    assert asked - places.keys() - vars(compat).keys() == set()
