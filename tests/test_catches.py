"""No `except` in the user's process may swallow what the program's signal handler raised."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = ["_nvtx/listening", "_runtime", "_util", "causal/runtime", "gpu", "graphs", "torch", "../backends"]

#: Each says that one particular thing is missing or over, so a handler has no reason to raise it.
NARROW = {
    "AttributeError", "BlockingIOError", "BrokenPipeError", "FileExistsError", "FileNotFoundError",
    "ImportError", "IndexError", "KeyError", "LookupError", "ModuleNotFoundError", "RuntimeWarning",
    "StopAsyncIteration", "StopIteration", "isal_zlib.error", "queue.Empty",
}  # fmt: skip


def is_broad(kinds):
    return any(kind is None or ast.unparse(kind) not in NARROW for kind in kinds)


def calls_one_of(names, statements):
    calls = [s.value for s in statements if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call)]
    return any(ast.unparse(call.func).rpartition(".")[2] in names for call in calls)


def unguarded_lines(source):
    nodes = list(ast.walk(ast.parse(source)))
    guards = {"raise_if_interruption"}
    guards |= {n.name for n in nodes if isinstance(n, ast.FunctionDef) and calls_one_of(guards, n.body)}
    for node in nodes:
        if isinstance(node, ast.ExceptHandler):
            kinds = node.type.elts if isinstance(node.type, ast.Tuple) else [node.type]
            passes_on = calls_one_of(guards, node.body) or ast.unparse(node.body[-1]) == "raise"
            if is_broad(kinds) and not passes_on:
                yield node.lineno
        elif isinstance(node, ast.Call) and "suppress" in ast.unparse(node.func) and is_broad(node.args):
            yield node.lineno


def test_the_scan_tells_guarded_from_unguarded():
    assert list(unguarded_lines("try: f()\nexcept (KeyError, OSError): pass")) == [2]
    assert list(unguarded_lines("with contextlib.suppress(ValueError): f()")) == [1]
    assert not list(unguarded_lines("try: f()\nexcept Exception as e: raise_if_interruption(e)"))
    assert not list(unguarded_lines("try: f()\nexcept BaseException: undo(); raise"))


def test_every_broad_catch_calls_raise_if_interruption():
    files = [file for folder in FOLDERS for file in (ROOT / "rangesvc" / folder).rglob("*.py")]
    assert len(files) > 50
    assert [f"{file}:{line}" for file in files for line in unguarded_lines(file.read_text())] == []
