"""FastAPI injects the same value from a decorated dependency of any kind."""

import pytest

from rangesvc import annotate, testing

fastapi = pytest.importorskip("fastapi")


class Coroutine:
    async def __call__(self, number: int):
        return number


class Generator:
    def __call__(self, number: int):
        yield number


class AsyncGenerator:
    async def __call__(self, number: int):
        yield number


@pytest.mark.parametrize("kind", [Coroutine, Generator, AsyncGenerator])
def test_a_dependency_keeps_its_kind(kind):
    from fastapi.testclient import TestClient

    app, dependency = fastapi.FastAPI(), fastapi.Depends(annotate("dependency")(kind()))

    @app.get("/")
    async def root(value=dependency):
        return value

    with testing.record() as recording:
        assert TestClient(app).get("/?number=3").json() == 3
    assert {found.name for found in recording.ranges} == {"dependency"}
