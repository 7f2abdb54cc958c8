import pytest

from tests.live.programs import Host


@pytest.fixture
def host(tmp_path, monkeypatch):
    with Host(tmp_path) as host:
        monkeypatch.setenv("RANGE_LIVE", str(host.live))
        yield host
