"""Nodes get their ranges, on both stand-in drivers."""

import asyncio
import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rangesvc
from rangesvc import annotate
from rangesvc.graphs import _capture
from tests.graphs import standin

PR_SET_NAME = 15

pytestmark = pytest.mark.filterwarnings("error:rangesvc")


class Run:
    """A capture in progress."""

    def __init__(self, driver):
        self.stream = driver.stream()
        self.launch = self.stream.launch
        self.stream.begin_capture()
        self.capture = _capture.begin(self.stream.handle, driver.vendor)

    def finish(self):
        self.graph = self.capture.finish()
        self.size = self.stream.end_capture()
        return self.graph

    def paths(self):
        return {node["name"]: "/".join(node["path"]) for node in self.finish()["nodes"]}

    def launch_in(self, name):
        with annotate(name):
            self.launch(name)


@pytest.fixture(params=standin.VENDORS)
def driver(request):
    driver = standin.load(request.param)
    driver.reset()
    return driver


def thread_named(name):
    pool = ThreadPoolExecutor(1, initializer=ctypes.CDLL(None).prctl, initargs=(PR_SET_NAME, name, 0, 0, 0))
    return lambda function, *args: pool.submit(function, *args).result()


def test_nodes_get_paths_and_args_and_the_graph_gets_the_ranges_around_it(driver):
    with annotate("warm-up", args={"step": 0}):
        run = Run(driver)
        with annotate("layer", args={"a": 1, "b": 1}):
            with annotate("rangesvc.replay:g0"), annotate("attn", args={"b": 2}):
                run.launch("gemm", (8, 2, 3), (128, 4, 5))
            run.stream.memset()
        run.stream.copy()
        graph = run.finish()
    kernel = {"type": "kernel", "name": "gemm", "grid": [8, 2, 3], "block": [128, 4, 5]}
    assert graph == {
        "id": run.capture.id,
        "vendor": driver.vendor,
        "captured_in": ["warm-up"],
        "nodes": [
            {**kernel, "deps": [], "path": ["layer", "attn"], "args": {"a": 1, "b": 2}},
            {"type": "memset", "deps": [0], "path": ["layer"], "args": {"a": 1, "b": 1}},
            {"type": "memcpy", "deps": [1], "path": []},
        ],
    }


def test_a_range_that_ends_and_begins_again_was_not_open_throughout(driver):
    rangesvc.push_range("layer")
    run = Run(driver)
    run.launch("before")
    rangesvc.pop_range()
    run.launch("between")
    with annotate("layer"):
        run.launch("after")
        assert run.paths() == {"before": "layer", "between": "", "after": "layer"}
    assert run.graph["captured_in"] == []


STREAMS = st.integers(0, 3)
ACTIONS = st.one_of(
    st.tuples(st.just("launch"), STREAMS, st.sampled_from([1, 1, 1, 2, 70, 300])),
    st.tuples(st.just("wait"), STREAMS, STREAMS),
    st.tuples(st.sampled_from(["push", "pop"]), st.integers(0, 2), st.none()),
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(ACTIONS, min_size=15, max_size=50))
def test_random_forked_captures_get_every_path_and_edge(driver, actions):
    run = Run(driver)
    streams = [run.stream, *(driver.stream() for _ in range(3))]
    for stream in streams[1:]:
        stream.wait(run.stream)
    frontiers, stack, expected = [set() for _ in streams], [], {}
    for action, first, second in actions:
        if action == "launch":
            for _ in range(second):
                number = len(expected) + 1
                streams[first].launch("k", grid=(number, 1, 1))
                expected[number], frontiers[first] = (stack[:], frontiers[first]), {number}
        elif action == "wait":
            streams[first].wait(streams[second].record())
            frontiers[first] = frontiers[first] | frontiers[second]
        elif action == "push":
            stack.append(f"r{first}")
            rangesvc.push_range(stack[-1])
        elif stack:
            stack.pop()
            rangesvc.pop_range()
    nodes = run.finish()["nodes"]
    for _ in stack:
        rangesvc.pop_range()
    found = {node["grid"][0]: (node["path"], {nodes[i]["grid"][0] for i in node["deps"]}) for node in nodes}
    assert found == expected


def test_start_end_ranges_own_nodes_only_alone_and_on_one_thread(driver):
    run = Run(driver)
    rangesvc.start("a")
    run.launch_in("inner")
    rangesvc.start("b")
    run.launch("both")
    rangesvc.stop("a")
    with annotate("outlasts"):
        run.launch("crossed")
        rangesvc.stop("b")
    handle = rangesvc.start_range("handed over")
    run.launch_in("early")
    thread_named(b"loader")(rangesvc.end_range, handle)
    assert run.paths() == {"inner": "a/inner", "both": "", "crossed": "outlasts/b", "early": "early"}


def test_another_task_gives_no_name_to_the_capturing_tasks_nodes(driver):
    async def background():
        with annotate("background"):
            await asyncio.sleep(0)

    async def main():
        with annotate("serve"):
            run = Run(driver)
            with annotate("decode"):
                task = asyncio.create_task(background())
                await asyncio.sleep(0)
                run.launch("unsure")
                run.launch_in("attn")
                await task
            return run.paths(), run.graph["captured_in"]

    assert asyncio.run(main()) == ({"unsure": "", "attn": "decode/attn"}, ["serve"])


def autograd_thread(device):
    pytest.importorskip("torch")  # its import tells capture mode how autograd names its threads
    return thread_named(b"pt_autograd_%d" % device)


def test_a_loader_thread_names_no_node_and_calls_no_driver(driver):
    loader, run = thread_named(b"loader"), Run(driver)
    with annotate("forward"):
        calls = driver.calls()
        loader(rangesvc.push_range, "load")
        run.launch("k")
        loader(rangesvc.pop_range)
        assert driver.calls() == calls
    assert run.paths() == {"k": "forward"}


def test_an_autograd_threads_ranges_follow_the_capturing_threads(driver):
    autograd, run = autograd_thread(0), Run(driver)
    with annotate("backward"):
        run.launch("seed")
        autograd(run.launch_in, "attn")
        autograd(run.launch, "accumulate")
    run.launch_in("sgd")
    assert run.paths() == {
        "seed": "backward",
        "attn": "backward/attn",
        "accumulate": "backward",
        "sgd": "sgd",
    }


@pytest.mark.parametrize("rival", ["the capturing thread", "another device's thread"])
def test_threads_that_work_at_once_keep_what_they_share(driver, rival):
    autograd, run = autograd_thread(0), Run(driver)
    with annotate("backward"):
        autograd(rangesvc.push_range, "attn")
        calls = driver.calls()
        if rival == "the capturing thread":
            run.launch_in("other")
        else:
            autograd_thread(1)(run.launch_in, "other")
        assert driver.calls() == calls
        autograd(rangesvc.pop_range)
    run.launch_in("sgd")
    assert run.paths() == {"other": "backward", "sgd": "sgd"}


def test_another_threads_backward_names_no_node(driver):
    torch = pytest.importorskip("torch")
    autograd, run = autograd_thread(0), Run(driver)

    def hook(gradient):
        run.launch_in("on the caller")
        autograd(run.launch_in, "on autograd's thread")

    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(hook)
    with annotate("forward"):
        thread_named(b"loader")(weight.backward)
    assert set(run.paths().values()) == {"forward"}


def test_ranges_call_no_driver_once_a_capture_is_over(driver):
    finished, abandoned = Run(driver), Run(driver)
    assert finished.finish()["nodes"] == []
    abandoned.capture.abandon()
    driver.reset()
    with annotate("later"):
        assert abandoned.finish() is None
    assert driver.calls() == {}
    assert finished.capture.id != abandoned.capture.id


def test_an_error_from_any_call_costs_one_graph_its_labels_with_one_warning(driver):
    def work():
        run = Run(driver)
        run.launch_in("a")
        run.launch("b", by="module")
        run.finish()
        return run

    work()
    calls = {name: n for name, n in driver.calls().items() if "Version" not in name and "NameRef" not in name}
    for name, count in calls.items():
        for after in range(count):
            driver.fail(name, 906, after)
            with pytest.warns(RuntimeWarning, match=f"{name} returned error 906") as caught:
                run = work()
            assert (len(caught), run.graph, run.size) == (1, None, 2)
            assert driver.vendor == "cuda" or driver.last_error() == 0
    assert work().graph["nodes"][0]["path"] == ["a"]


@pytest.mark.parametrize("mishap", ["invalidate", "end_capture", "begin_capture"])
def test_a_graph_that_is_gone_is_never_touched(driver, mishap):
    run = Run(driver)
    getattr(run.stream, mishap)()
    with pytest.warns(RuntimeWarning, match="has no labels") as caught:
        run.launch_in("a")
        assert run.capture.finish() is None
    assert len(caught) == 1


def test_the_default_stream_is_never_queried(driver, monkeypatch):
    monkeypatch.setattr("rangesvc._util.warnings._given", set())
    with pytest.warns(RuntimeWarning, match="default stream"):
        assert _capture.begin(0, driver.vendor) is None
    assert driver.calls() == {}


def test_every_type_of_node_has_its_name(driver):
    common = ["memcpy", "memset", "host", "graph", "empty", "wait_event", "event_record", "mem_alloc"]
    types = {name: name for name in [*common, "mem_free", "unknown"]}
    if driver.vendor == "cuda":
        types.update(batch_mem_op="batch_mem_op", conditional="conditional")
    else:
        types.update(from_symbol="memcpy", to_symbol="memcpy")
    run = Run(driver)
    for name in types:
        run.stream.add(name)
    assert [node["type"] for node in run.finish()["nodes"]] == list(types.values())


def test_kernels_have_names_and_edges_however_they_were_launched(driver):
    run = Run(driver)
    run.launch("aten")
    run.launch("triton", by="module", programmatic=True)
    found = [(node["name"], node["deps"]) for node in run.finish()["nodes"]]
    assert found == [("aten", []), ("triton", [0])]


def test_a_stub_that_hip_does_not_know_is_not_dereferenced():
    run = Run(standin.load("hip"))
    run.launch("k", by="unknown stub")
    assert "name" not in run.finish()["nodes"][0]


def test_a_cuda_driver_that_lists_nodes_in_another_order_gives_no_labels():
    run = Run(standin.load("cuda"))
    run.launch_in("a")
    run.launch_in("b")
    run.stream.list_nodes_backwards()
    with pytest.warns(RuntimeWarning, match="order of their creation"):
        assert run.finish() is None
