"""Each of trio's tasks has its own ranges, as each of asyncio's has."""

import pytest

from tests.frameworks.recorded import counts, record


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_a_requests_tasks_and_threads_are_below_it(run_python, tmp_path, library):
    program = f"""
        import anyio, time
        from rangesvc import annotate

        @annotate("db")
        async def db():
            await anyio.sleep(0.02)

        @annotate("tokenize")
        def tokenize():
            anyio.from_thread.run(db)

        async def request():
            with annotate("request"):
                async with anyio.create_task_group() as group:
                    for _ in range(3):
                        group.start_soon(db)
                await anyio.to_thread.run_sync(tokenize)

        async def main():
            async with anyio.create_task_group() as group:
                for _ in range(20):
                    group.start_soon(request)

        anyio.run(main, backend={library!r})
    """
    rows = record(run_python, tmp_path, program)
    assert counts(rows) == {
        "request": 20,
        "request/db": 60,
        "request/tokenize": 20,
        "request/tokenize/db": 20,
    }
    waited = rows["request"]["cpu_ns"] - rows["request"]["cpu_self_ns"]
    longest, overlapping = rows["request/tokenize"]["cpu_ns"], rows["request/db"]["cpu_ns"]
    assert longest + overlapping // 3 <= waited < longest + overlapping
