"""The programs of `test_torch.py`. Each case runs in a fork, because listening changes torch for good."""

import contextlib
import json
import os
import sys
import threading
import traceback
import types
from unittest import mock

import nvtx
import torch
from torch.cuda.nvtx import range_pop, range_push
from torch.profiler import record_function

import rangesvc

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


@contextlib.contextmanager
def heard(listen="nvtx,torch"):
    """Gives a list, which has the paths of the ranges and marks once the block ends."""
    rangesvc.configure(listen=listen)
    paths = []
    with rangesvc.testing.record() as recording:
        yield paths
    assert not recording.open
    paths += ["/".join(event.path) for event in recording.ranges + recording.marks]


def on_a_thread(function, *args):
    thread = threading.Thread(target=function, args=args)
    thread.start()
    return thread


@case
def record_functions():
    @record_function("f")
    def decorated_earlier(depth):
        return depth and decorated_earlier(depth - 1)

    def generator():
        with record_function("moved"):
            yield

    with heard("torch") as paths:
        with record_function("block") as entered:
            assert (type(entered), decorated_earlier(1)) == (record_function, 0)
        with contextlib.suppress(KeyError), record_function("raises"):
            raise KeyError
        record_function("dropped").__enter__()
        with record_function("after"):
            pass
        moving = generator()
        next(moving)
        on_a_thread(list, moving).join()
    return paths


@case
def threads():
    first_is_in, second_is_in, first_is_out = threading.Event(), threading.Event(), threading.Event()

    @record_function("shared")
    def shared(arrived, awaited):
        arrived.set()
        awaited.wait()

    def second():
        first_is_in.wait()
        with rangesvc.annotate("second"):
            shared(second_is_in, first_is_out)

    with heard() as paths:
        thread = on_a_thread(second)
        with rangesvc.annotate("first"):
            shared(first_is_in, second_is_in)
        first_is_out.set()
        thread.join()
    return paths


def cuda_nvtx(listen):
    with heard(listen) as paths:
        depths = [range_push("outer"), range_push("inner"), range_pop(), range_pop(), range_pop()]
        with torch.cuda.nvtx.range("layer {}", 3):
            torch.cuda.nvtx.mark("instant")
        torch.cuda.nvtx.range("decorated")(lambda: None)()
        for name in "ab":
            on_a_thread(torch.cuda.nvtx.range_end, torch.cuda.nvtx.range_start(name)).join()
    with heard(listen) as others, record_function("other"):
        pass
    lacks_nvtx = not hasattr(torch._C, "_nvtx")
    return {"paths": paths, "depths": depths, "lacks_nvtx": lacks_nvtx, "hears_record_function": bool(others)}


CASES["cuda_nvtx_under_nvtx"] = lambda: cuda_nvtx("nvtx")
CASES["cuda_nvtx_under_torch"] = lambda: cuda_nvtx("torch")


def vendor_backends():
    """Stand-ins for two of our backends, and the names that each gets."""
    names = {"nvtx": [], "rocm": []}

    class Vendor(rangesvc.ActivityAnnotator):
        def start(self, activity):
            names[self.name].append(activity.name)

        mark = start

        def end(self, activity, handle):
            pass

    rangesvc.configure(backend=[type(name, (Vendor,), {"name": name}) for name in names], listen="torch")
    return names


def gpu_build(hip):
    """The binding answers as NVTX does with no tool: -2 for a depth, and 0 for every id."""
    calls = []

    def logged(kind, result=None):
        return lambda *args: (calls.append([kind, *args]), result)[1]

    torch.version.hip = hip
    torch.cuda.nvtx._nvtx = types.SimpleNamespace(
        rangePushA=logged("push", -2),
        rangePop=logged("pop", -2),
        rangeStartA=logged("start", 0),
        rangeEnd=logged("end"),
        markA=logged("mark"),
    )
    names = vendor_backends()
    with heard():
        depth, _ = range_push("a"), range_pop()
        for range_id in [torch.cuda.nvtx.range_start(name) for name in "bc"]:
            torch.cuda.nvtx.range_end(range_id)
        torch.cuda.nvtx.mark("d")
    return {"binding": calls, "depth": depth, **names}


CASES["cuda_build"] = lambda: gpu_build(hip=None)
CASES["rocm_build"] = lambda: gpu_build(hip="7.1")


@case
def under_torch_profiler():
    with (
        heard() as paths,
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
        record_function("theirs"),
        rangesvc.annotate("ours"),
        nvtx.annotate("package"),
        torch.cuda.nvtx.range("cuda"),
    ):
        pass
    return {
        "profiler": [event.name for event in profile.events() if event.is_user_annotation],
        "recorded": paths,
    }


@case
def under_emit_nvtx():
    """A CPU build cannot enter `emit_nvtx`, so this sets only the state that it would."""
    names = vendor_backends()
    rangesvc.torch.compat.is_thread_profiled = lambda: True
    kind = torch._C._profiler.ActiveProfilerType
    for name, state in {"before": kind.NONE, "during": kind.NVTX, "after": kind.NONE}.items():
        with (
            mock.patch.object(rangesvc.torch.compat, "profiler_type", lambda state=state: state),
            record_function(name),
        ):
            pass
    return names


def with_record_function(x):
    x = x.sin()
    with record_function("block"):
        x = x.cos()
    return x.exp()


def compiled():
    recorded = record_function("function")(lambda x: x.cos())
    annotated = nvtx.annotate("function")(lambda x: x.cos())
    domain = nvtx.get_domain("lib")

    def graph_break(x):
        with record_function("block"):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()

    def nvtx_block(x):
        x = x.sin()
        with nvtx.annotate("block"):
            return x.cos()

    def nvtx_calls(x):
        nvtx.push_range("pushed")
        x = x.sin()
        nvtx.pop_range()
        x = x.cos()
        attributes = domain.get_event_attributes("instant")
        x = x.tan()
        domain.mark(attributes)
        started = nvtx.start_range("started")
        x = x.exp()
        nvtx.end_range(started)
        return x.log()

    return {
        "record_function, fullgraph": graphs_of(with_record_function, fullgraph=True),
        "record_function_decorator, fullgraph": graphs_of(lambda x: recorded(x.sin()).exp(), fullgraph=True),
        "nvtx_decorator, fullgraph": graphs_of(lambda x: annotated(x.sin()).exp(), fullgraph=True),
        **{function.__name__: graphs_of(function) for function in (graph_break, nvtx_block, nvtx_calls)},
        "script": torch.jit.script(with_record_function).code if hasattr(torch.jit, "script") else None,
    }


def graphs_of(function, fullgraph=False):
    graphs = []

    def keep(gm, inputs):
        graphs.append([str(node.target) for node in gm.graph.nodes if node.op.startswith("call")])
        return gm

    fast = torch.compile(function, backend=keep, fullgraph=fullgraph)
    for _ in range(3):
        fast(torch.ones(2))
    return graphs


CASES["compiled_without_listening"] = compiled


@case
def compiled_while_listening():
    with heard():
        return compiled()


@case
def compiled_cuda_nvtx():
    def function(x):
        range_push("pushed")
        x = x.sin()
        range_pop()
        started = torch.cuda.nvtx.range_start("started")
        x = x.cos()
        torch.cuda.nvtx.range_end(started)
        return x

    with heard() as paths:
        graphs_of(function)
    return paths


def train(each_batch=iter, iteration=contextlib.nullcontext, after_step=lambda: None):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in each_batch(torch.utils.data.DataLoader(torch.ones(3, 2))):
        with iteration():
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
            after_step()


@case
def plain_loop():
    with heard() as paths:
        train()
    return paths


def profiled_loop(**options):
    from rangesvc.trace.summary import counted_steps

    path = f"{os.getpid()}.json"
    rangesvc.configure(listen="torch", output=path)
    with torch.profiler.profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=5)) as profile:
        train(after_step=profile.step, **options)
    rangesvc.configure(output=None)
    summary = rangesvc.trace.summarise([path])
    rows = {"/".join(row.path): row.count for row in summary.ranges}
    return {"rows": rows, "counted_steps": len(counted_steps(summary))}


CASES["loop_with_profiler_steps"] = profiled_loop
CASES["profiler_steps_inside_a_range"] = lambda: profiled_loop(iteration=lambda: record_function("iteration"))
CASES["profiler_steps_beside_ours"] = lambda: profiled_loop(each_batch=rangesvc.steps)


@case
def annotated_loop():
    rangesvc.torch.annotate_training()
    return profiled_loop()


if __name__ == "__main__":
    import torch._dynamo  # once here, and not in each case

    for name, function in CASES.items():
        if os.fork() == 0:
            try:
                print(json.dumps([name, function()]), flush=True)
            except BaseException:
                print(f"{name}:", traceback.format_exc(), file=sys.stderr, flush=True)
            os._exit(0)
        os.wait()
