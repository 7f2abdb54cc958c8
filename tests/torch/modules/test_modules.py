import copy
import io
import pickle

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from rangesvc.testing import record  # noqa: E402
from rangesvc.torch import annotate_modules  # noqa: E402

X = torch.ones(2, 4)


class Net(nn.Module):
    def __init__(self, pause=tuple):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True))
        self.head = nn.Linear(4, 4)
        self.pause = pause

    def forward(self, x):
        x = self.block(x)
        self.pause()
        return self.head(x)


def paths(function, *args):
    with record() as recording:
        function(*args)
    assert not recording.open
    return sorted("/".join(event.path) for event in recording.ranges)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["Net", "Net/block", "Net/block/block.0", "Net/block/block.1", "Net/head"]),
        ({"depth": 1}, ["Net", "Net/block", "Net/head"]),
        ({"include": "block.*, head"}, ["block.0", "block.1", "head"]),
        ({"include": [nn.ReLU, "Sequential"]}, ["block", "block/block.1"]),
    ],
)
def test_chosen_modules_have_one_range_until_the_last_handle_is_removed(options, expected):
    model = Net()
    with annotate_modules(model, **options):
        with annotate_modules(model, **options):
            assert paths(model, X) == expected
        assert paths(model, X) == expected
    assert paths(model, X) == []


@pytest.mark.parametrize("options", [{"depth": -1}, {"include": 3}, {"optimizer": True}])
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        annotate_modules(Net(), **options)


def test_the_model_saves_to_the_same_bytes_and_copies():
    model, before, after = Net(), io.BytesIO(), io.BytesIO()
    torch.save(model, before)
    with annotate_modules(model):
        torch.save(model, after)
        assert torch.equal(copy.deepcopy(model)(X), model(X))
    assert before.getvalue() == after.getvalue()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_forward_that_raises_leaves_no_range_open(error):
    def pause():
        raise error

    model = Net(pause)
    with annotate_modules(model), record() as recording, pytest.raises(error):
        model(X)
    assert (recording.open, recording.ranges[-1].name) == ([], "Net")


def test_the_transformer_keeps_its_fast_path():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    with annotate_modules(layer), torch.no_grad():
        assert paths(layer, X[None]) == ["TransformerEncoderLayer"]


def test_args_hold_the_class_and_the_shapes():
    model = Net()
    with annotate_modules(model, shapes=True), record() as recording:
        model(x=X)
    assert recording.ranges[0].args == {"module": "Linear", "shapes": "[2, 4]"}
    assert recording.ranges[-1].args == {"module": "Net", "shapes": "x=[2, 4]"}


@pytest.mark.filterwarnings("error")
def test_an_optimizer_has_a_range_beside_its_schedulers():
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with annotate_modules(model, optimizer=optimizer):
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        assert paths(optimizer.step) == ["optimizer.step"]
        scheduler.step()
    assert paths(optimizer.step) == []


@pytest.mark.parametrize("breaks", [False, True])
def test_compiled_graphs_are_the_same(breaks):
    def run(**options):
        def backend(graph, inputs):
            graphs.append([str(node.target) for node in graph.graph.nodes if "call" in node.op])
            return graph

        torch._dynamo.reset()
        graphs, model = [], Net(torch._dynamo.graph_break if breaks else tuple)
        compiled = torch.compile(model, backend=backend, fullgraph=not breaks)
        if not options:
            return graphs, paths(compiled, X)
        with annotate_modules(compiled, **options):
            compiled(X)
            return graphs, paths(lambda: compiled(X).sum().backward())

    assert run(shapes=True) == (run()[0], ["Net", "Net (backward)"])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript tracer")
def test_a_torchscript_model_has_a_range():
    model = torch.jit.trace(Net(), X)
    with annotate_modules(model):
        assert paths(lambda: model(X).sum().backward()) == ["Net", "Net (backward)"]


@pytest.mark.parametrize("build", [Net, lambda: nn.Sequential(nn.Linear(4, 4))])
def test_a_model_that_is_annotated_and_then_compiled_has_one_range(build):
    torch._dynamo.reset()
    model = build()
    name = type(model).__name__
    with annotate_modules(model):
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        assert paths(lambda: compiled(X).sum().backward()) == [name, f"{name} (backward)"]
    assert paths(compiled, X) == []


def test_an_input_with_no_shape_yet_is_passed_on():
    model = nn.Identity()
    with annotate_modules(model, shapes=True), record() as recording:
        model(nn.UninitializedParameter())
    assert recording.ranges[0].args["shapes"] == "lazy"


class CountingOptimizer:
    steps = 0

    def step(self):
        self.steps += 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_the_copy_of_a_custom_optimizer_steps_itself(duplicate):
    optimizer = CountingOptimizer()
    with annotate_modules(Net(), optimizer=optimizer):
        other = duplicate(optimizer)
        other.step()
        assert (optimizer.steps, other.steps) == (0, 1)
        assert paths(optimizer.step) == ["optimizer.step"]
