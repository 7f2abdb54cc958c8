"""Connects to a Dask cluster, and asks each of its hosts a question."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from rangesvc.trace.model import TraceError

_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 10

_Result = TypeVar("_Result")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Gives a client. Whatever fails meanwhile becomes a `TraceError`."""
    try:
        import distributed
    except ImportError:
        raise TraceError("--scheduler needs Dask: pip install 'rangesvc[dask]'") from None
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # it logs each error that it raises
    try:
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:  # each of Dask's transports has errors of its own
            raise TraceError(f"{address}: cannot reach a Dask scheduler: {_first_line(error)}") from None
        try:
            with client:
                yield client
        except Exception as error:
            raise TraceError(
                f"{address}: the cluster failed: {_first_line(error)}. "
                "It needs running workers, and this version of rangesvc on them and on the scheduler"
            ) from None
    finally:
        logger.setLevel(level)


def on_each_host(
    address: str, function: Callable[..., _Result], *arguments: object
) -> dict[str, _Result | str]:
    """By host, what `function` returns there, or why it did not."""
    import asyncio

    async def ask(workers: list[str]) -> _Result | str:
        # The worker may be the very process that hangs. Its nanny, or a neighbour, reads the same host.
        problems = []
        for worker, nanny in [(workers[0], False), (workers[0], True), *((w, False) for w in workers[1:2])]:
            try:
                question = client.run(function, *arguments, workers=[worker], nanny=nanny)
                [answer] = (await asyncio.wait_for(question, _ANSWER_SECONDS)).values()
            except asyncio.TimeoutError:
                problems.append(f"no answer in {_ANSWER_SECONDS} s")
            except Exception as error:
                problems.append(_first_line(error))
            else:
                return answer  # type: ignore[no-any-return]
        return problems[0]

    async def ask_all() -> list[_Result | str]:
        return await asyncio.gather(*map(ask, by_host.values()))

    with connected(address) as client:
        from distributed.comm import get_address_host

        by_host = defaultdict(list)
        for worker in sorted(client.nthreads()):
            by_host[get_address_host(worker)].append(worker)
        if not by_host:
            raise TraceError("it has no workers")
        return dict(zip(by_host, client.sync(ask_all), strict=True))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
