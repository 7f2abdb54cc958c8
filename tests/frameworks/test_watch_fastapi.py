"""`watch --slow` on a real FastAPI server under uvicorn."""

import http.client
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rangesvc.trace import summarise
from tests.live.programs import Host, eventually

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

SERVER = """
import asyncio, sys, uvicorn
from fastapi import FastAPI
from rangesvc import annotate

app = FastAPI()
released = asyncio.Event()

@annotate("render")
def render():
    return "done"

@app.get("/item/{number}")
async def item(number: int):
    with annotate("request", payload=number):
        with annotate("auth"):
            await asyncio.sleep(0)
        with annotate("db"):
            if number == 0:
                await asyncio.gather(released.wait(), asyncio.sleep(3))
        return await asyncio.to_thread(render)

@app.get("/release")
async def release():
    released.set()

with annotate("serve"):
    print(flush=True)
    uvicorn.run(app, fd=int(sys.argv[1]), log_level="error")
"""
CLIENTS, EACH = 4, 750


def get(port, paths):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for path in paths:
        connection.request("GET", path)
        with connection.getresponse() as response:
            assert response.status == 200 and response.read()
    connection.close()


def test_one_slow_request_among_thousands_is_kept_with_its_children(tmp_path):
    with Host(tmp_path) as host, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, fd = listener.getsockname()[1], listener.fileno()
        host.launch([sys.executable, "-c", SERVER, str(fd)], pass_fds=[fd]).until_paused()
        watch = host.watch("--slow", "request=2.5s", "--port", "0")
        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            # The other requests go twice round the ring, long after its first child has ended.
            slow = pool.submit(get, port, ["/item/0"])
            eventually(lambda: ("rangesvc_open_seconds", "serve/request/db", "") in watch.samples())
            list(pool.map(get, [port] * CLIENTS, [[f"/item/{n + 1}" for n in range(EACH)]] * CLIENTS))
            get(port, ["/release"])
            slow.result()
        said, path = watch.next_dump()
        samples = watch.samples()
        assert watch.end() == []

    assert said.startswith("Slow: serve/request took ") and "outran" not in said
    assert len(os.listdir(host.dumps)) == 1
    assert samples["rangesvc_range_seconds_count", "serve/request", ""] == CLIENTS * EACH + 1
    assert samples["rangesvc_stalled_seconds", ""] == 0
    summary = summarise([path], slowest=1, of="request")
    (instance,) = summary.slowest
    assert instance.args["payload"] == 0
    tree = {row.path[-1]: row for row in instance.ranges}
    assert {name: row.count for name, row in tree.items()} == {"request": 1, "auth": 1, "db": 1, "render": 1}
    assert tree["db"].cpu_ns > 3 * 10**9
    counts = {row.path[-1]: row.count for row in summary.ranges}
    assert 1000 < counts["request"] == counts["auth"] == counts["db"] < CLIENTS * EACH
