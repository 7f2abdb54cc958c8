"""`when_imported`, through which capture mode finds torch."""

import importlib
import importlib.machinery
import importlib.util
import sys

import pytest

from rangesvc._util.imports import when_imported


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The source file of a module named `some_library`, which is not imported yet."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "some_library.py"
    path.write_text("loader_seen = __spec__.loader\nready = True\n")
    yield path
    sys.modules.pop("some_library", None)


def test_a_loaded_module_is_handed_over_at_once():
    seen = []
    when_imported("sys", seen.append)
    assert seen == [sys]


def test_callbacks_run_once_and_in_order_after_the_modules_code(library):
    seen = []
    when_imported("some_library", lambda module: seen.append(("first", module.ready)))
    when_imported("some_library", lambda module: seen.append(("second", module.ready)))
    assert seen == []
    importlib.reload(importlib.import_module("some_library"))
    assert seen == [("first", True), ("second", True)]


def test_the_module_keeps_its_real_loader(library):
    when_imported("some_library", id)
    module = importlib.import_module("some_library")
    loaders = {module.loader_seen, module.__loader__, module.__spec__.loader}
    assert [type(loader) for loader in loaders] == [importlib.machinery.SourceFileLoader]


def test_neither_a_search_nor_a_failed_import_uses_the_callback_up(library):
    seen = []
    when_imported("some_library", seen.append)
    assert importlib.util.find_spec("some_library").loader.get_filename() == str(library)
    library.write_text("1 / 0")
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("some_library")
    assert seen == []
    library.write_text("")
    assert seen == [importlib.import_module("some_library")]


def test_a_missing_module_is_still_missing(library):
    when_imported("absent_library", id)
    assert importlib.util.find_spec("absent_library") is None


def test_a_failing_callback_warns_and_the_import_succeeds(library):
    when_imported("some_library", lambda module: module.absent)
    with pytest.warns(RuntimeWarning, match="cannot attach to some_library"):
        assert importlib.import_module("some_library").ready


def test_it_works_beside_a_finder_that_also_asks_the_others(library):
    class Delegating:
        busy = False

        def find_spec(self, name, path=None, target=None):
            if self.busy:
                return None
            self.busy = True
            try:
                return importlib.util.find_spec(name)
            finally:
                self.busy = False

    seen = []
    when_imported("some_library", seen.append)
    sys.meta_path.insert(1, Delegating())
    assert seen == [importlib.import_module("some_library")]


def test_capture_mode_does_not_import_torch(run_python):
    program = "import sys, rangesvc; rangesvc.mark('a'); print('torch' in sys.modules)"
    assert run_python(program, {"RANGE_GRAPHS": "graphs.json"}).stdout == "False\n"
