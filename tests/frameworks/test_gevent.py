"""Each greenlet has its own ranges."""

import pytest

from tests.frameworks.recorded import counts, record


@pytest.mark.parametrize("patched", [False, True])
def test_interleaved_requests_give_two_rows(run_python, tmp_path, patched):
    program = f"""
        from gevent import monkey
        if {patched}:
            monkey.patch_all()
        import gevent, threading, time, rangesvc

        def request(number):
            rangesvc.push_range("request")
            with rangesvc.annotate("db"):
                (time.sleep if {patched} else gevent.sleep)(0.01 + number * 1e-4)
            rangesvc.pop_range()

        if {patched}:
            workers = [threading.Thread(target=request, args=(number,)) for number in range(50)]
        else:
            workers = [gevent.Greenlet(request, number) for number in range(50)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    """
    assert counts(record(run_python, tmp_path, program)) == {"request": 50, "request/db": 50}


def test_the_main_greenlet_pushes_as_a_script_does_and_is_below_no_other(run_python, tmp_path):
    program = """
        import greenlet, rangesvc
        from tests.runtime.vendor import Vendor

        def other():
            with rangesvc.annotate("other"):
                greenlet.getcurrent().parent.switch()

        vendor = Vendor()
        rangesvc.configure(backend=[vendor, "trace"])
        paused = greenlet.greenlet(other)
        paused.switch()
        with rangesvc.annotate("main"):
            pass
        paused.switch()
        assert vendor.calls == ["start other", "push main", "pop main", "end other"], vendor.calls
    """
    assert counts(record(run_python, tmp_path, program)) == {"main": 1, "other": 1}


def test_a_greenlet_that_shares_a_tasks_context_is_below_its_range(run_python, tmp_path):
    """This is how SQLAlchemy runs blocking code under asyncio."""
    program = """
        import asyncio, greenlet, rangesvc

        def query():
            with rangesvc.annotate("query"):
                greenlet.getcurrent().parent.switch()

        @rangesvc.annotate("request")
        async def request():
            inner = greenlet.greenlet(query)
            inner.gr_context = greenlet.getcurrent().gr_context
            inner.switch()
            await asyncio.sleep(0)
            inner.switch()

        async def main():
            await asyncio.gather(request(), request())

        asyncio.run(main())
    """
    assert counts(record(run_python, tmp_path, program)) == {"request": 2, "request/query": 2}
