import gc
import pickle
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.hooks import RemovableHandle  # noqa: E402

import rangesvc  # noqa: E402
from rangesvc import _core, annotate  # noqa: E402
from rangesvc.testing import record  # noqa: E402
from rangesvc.torch import annotate_modules  # noqa: E402


def open_names(suffix=""):
    return [scope.message + suffix for scope in _core.open_scopes()]


class Witness(torch.autograd.Function):
    """The ground truth: notes the ranges open when its node is made, and when it runs."""

    seen = []  # noqa: RUF012

    @staticmethod
    def forward(ctx, x, in_place=False):
        ctx.made_in = [name if "(" in name else f"{name} (backward)" for name in open_names()]
        if in_place:
            ctx.mark_dirty(x)
        return x.mul_(1.5) if in_place else x * 1.5

    @staticmethod
    def backward(ctx, gradient):
        Witness.seen.append((ctx.made_in, open_names()))
        return Witness.apply(gradient), None


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x, how=None):
        if how == "in place":
            x = Witness.apply(x, True)
        y = Witness.apply(self.fc(x).tanh())
        self.side = Witness.apply(y.square()).sum() if how == "side" else None
        return {"dict": {"y": y}, "view": y.view(-1)}.get(how, y)


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.body = Layer(), Layer(), body

    def forward(self, x):
        return self.body(self.a, self.b, x)


def test_later_passes_over_the_same_model_need_fewer_hooks_and_give_the_same_ranges():
    net = Net(lambda a, b, x: b(Witness.apply(a(x))).sin().cos())
    hooks, ranges = [], []
    with annotate_modules(net):
        for _ in range(2):
            Witness.seen.clear()
            first_id = RemovableHandle.next_id
            with record() as recording:
                net(torch.ones(2, 4, requires_grad=True)).sum().backward()
            hooks.append(RemovableHandle.next_id - first_id)
            ranges.append([event.path for event in recording.ranges])
            assert [made_in for made_in, _ in Witness.seen] == [ran_in for _, ran_in in Witness.seen] != []
    assert ranges[0] == ranges[1]
    assert hooks[1] < hooks[0]


CASES = {
    "chain": lambda a, b, x: b(Witness.apply(a(x))),
    "input needs no grad": lambda a, b, x: b(a(x.detach())),
    "in place on the output": lambda a, b, x: b(Witness.apply(a(x), True)),
    "in place on the input": lambda a, b, x: b(a(x), "in place"),
    "view then in place": lambda a, b, x: b(Witness.apply(a(x, "view"), True).view(2, 4)),
    "branches": lambda a, b, x: Witness.apply(a(x)) + b(x),
    "reused": lambda a, b, x: a(b(a(x))),
    "dict output": lambda a, b, x: b(a(x, "dict")["y"]),
    "side loss": lambda a, b, x: b(a(x, "side")) + a.side,
    "checkpoint": lambda a, b, x: b(checkpoint(a, x, use_reentrant=False)),
    "reentrant checkpoint": lambda a, b, x: b(checkpoint(a, x, use_reentrant=True)),
}


def loss_of(model):
    return Witness.apply(model(torch.linspace(-1, 1, 8).view(2, 4).requires_grad_())).sum()


def assert_nodes_ran_where_they_were_made():
    assert any(made for made, _ in Witness.seen)
    assert [ran for _, ran in Witness.seen] == [made for made, _ in Witness.seen]


@pytest.fixture
def recording():
    Witness.seen.clear()
    with record() as recording:
        yield recording
    assert not recording.open


@pytest.fixture
def net():
    model = Net(CASES["chain"])
    with annotate_modules(model):
        yield model


@pytest.mark.parametrize("case", CASES)
def test_a_node_runs_in_the_ranges_that_made_it_and_gradients_are_the_same(case, recording):
    plain, model = Net(CASES[case]), Net(CASES[case])
    loss_of(plain).backward()
    with annotate_modules(model):
        loss_of(model).backward()
    assert_nodes_ran_where_they_were_made()
    assert all(
        torch.equal(p.grad, q.grad) for p, q in zip(plain.parameters(), model.parameters(), strict=True)
    )


def test_each_call_has_one_backward_range(net, recording):
    loss_of(net).backward()
    counts = Counter(event.name for event in recording.ranges if event.args.get("phase") == "backward")
    assert counts == {f"{name} (backward)": 1 for name in ("Net", "a", "a.fc", "b", "b.fc")}


def test_double_backward_runs_in_the_ranges_of_the_first(net, recording):
    (gradient,) = torch.autograd.grad(loss_of(net), net.a.fc.weight, create_graph=True)
    first = len(Witness.seen)
    gradient.square().sum().backward()
    assert len(Witness.seen) > first
    assert_nodes_ran_where_they_were_made()


def test_a_pruned_pass_and_a_retained_graph_keep_their_ranges(net, recording):
    loss = loss_of(net)
    loss.backward(inputs=[net.b.fc.bias], retain_graph=True)
    assert not recording.open
    loss.backward()
    assert_nodes_ran_where_they_were_made()
    assert [event.name for event in recording.ranges].count("Net (backward)") == 2


def test_a_node_that_raises_leaves_no_range_open(net, recording):
    loss = loss_of(net)
    net.a.fc.weight.detach().add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    assert not recording.open


def test_a_graph_is_freed_without_the_collector(net, recording):
    gc.disable()
    try:
        x = torch.ones(2, 4, requires_grad=True)
        alive = weakref.ref(x)
        net(x).sum().backward(retain_graph=True)
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_forward_and_backward_may_be_on_different_threads(net, recording):
    net(torch.ones(2, 4))  # this thread's log covers numbers too
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loss_of, net).result().backward()
    assert_nodes_ran_where_they_were_made()


def test_blocks_and_functions_nest_and_pickle(recording):
    @annotate(backward=True, args={"part": 1})
    def inner(x):
        return Witness.apply(x)

    def run(scope):
        with scope, scope:
            y = inner(Witness.apply(torch.ones(2, requires_grad=True)))
        Witness.apply(y).sum().backward()

    scope = pickle.loads(pickle.dumps(annotate("outer", backward=True)))
    run(scope)
    thread = threading.Thread(target=run, args=[scope])
    thread.start()
    thread.join()
    assert len(Witness.seen) == 6
    assert_nodes_ran_where_they_were_made()
    assert {"part": 1, "phase": "backward"} in [event.args for event in recording.ranges]


def test_nodes_are_left_alone_while_no_tool_listens(net):
    assert not rangesvc.status()["collecting"]
    output = net(torch.ones(2, 4))
    output.sum().backward()
    assert output.grad_fn.metadata == {}


def test_ddp_and_fsdp_have_ranges_and_the_same_gradients(run_python):
    run_python(
        """
        import os, torch, torch.distributed as dist
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        from tests.torch.backward.test_backward import *

        def sharded(model):
            mesh = init_device_mesh("cpu", (3,))
            return [fully_shard(module, mesh=mesh) for module in (model.a, model.b, model)][-1]

        def main(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
            for wrap, is_ddp in ((nn.parallel.DistributedDataParallel, True), (sharded, False)):
                plain, model = wrap(Net(CASES["chain"])), wrap(Net(CASES["chain"]))
                with annotate_modules(model, ddp=is_ddp), record() as recording:
                    for each in (plain, model) * 2:
                        (loss_of(each) * (rank + 0.1)).backward()
                assert_nodes_ran_where_they_were_made()
                for p, q in zip(plain.parameters(), model.parameters()):
                    assert torch.equal(*(g if is_ddp else g.to_local() for g in (p.grad, q.grad)))
                counts = Counter(event.name for event in recording.ranges)
                assert counts["Net"] == counts["a.fc"] == counts["a.fc (backward)"] == 2, counts
                assert (counts["DDP.reduce"], counts["DDP.wait"]) == ((8, 2) if is_ddp else (0, 0)), counts
                assert not recording.open
            dist.barrier()
            dist.destroy_process_group()

        import torch.distributed.tensor, torch._dynamo
        torch.multiprocessing.start_processes(main, nprocs=3, start_method="fork")
    """,
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
