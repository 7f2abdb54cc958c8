"""The service is one for the whole process, so each test gets it clean and leaves it clean."""

import pytest

import rangesvc
from rangesvc import testing
from rangesvc._util import warnings as _warn
from tests.runtime.vendor import Vendor, restore_defaults


@pytest.fixture(autouse=True)
def clean_service(monkeypatch):
    monkeypatch.setattr(_warn, "_given", set())
    restore_defaults()
    yield
    restore_defaults()


@pytest.fixture
def vendor():
    backend = Vendor()
    rangesvc.configure(backend=backend)
    yield backend
    backend.assert_balanced()


@pytest.fixture
def recording():
    with testing.record() as recorded:
        yield recorded
    assert recorded.open == []
