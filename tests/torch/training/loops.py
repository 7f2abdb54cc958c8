"""Training loops as people write them. Each runs in a fork, since `annotate_training` cannot be undone."""

import atexit
import contextlib
import io
import json
import os
import pickle
import sys
import threading
import traceback
import warnings

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset

import rangesvc
from rangesvc import annotate

LOOPS = {}
X = torch.ones(2, 2)


def loop(function):
    LOOPS[function.__name__] = function
    return function


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)

    def forward(self, x):
        return self.fc(x)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.rand(6, 2))


def loader(batches=3, **options):
    return DataLoader(torch.rand(2 * batches, 2), 2, shuffle=True, **options)


def parts():
    net = Net()
    return net, torch.optim.Adam(net.parameters())


def train(net, optimizer, batch=X):
    optimizer.zero_grad()
    net(batch).sum().backward()
    optimizer.step()


@loop
def two_epochs():
    (net, optimizer), batches = parts(), loader()
    for _ in range(2):
        for batch in batches:
            train(net, optimizer, batch)
    return net


@loop
def no_loader():
    net, optimizer = parts()
    for _ in range(3):
        train(net, optimizer)
    return net


@loop
def stream():
    net, optimizer = parts()
    for _ in range(2):
        for batch in DataLoader(Stream(), 2):
            train(net, optimizer, batch)
    return net


@loop
def workers():
    net, optimizer = parts()
    for batch in loader(num_workers=1):
        train(net, optimizer, batch)
    return net


@loop
def accumulation():
    net, optimizer = parts()
    for index, batch in enumerate(loader(6)):
        nn.MSELoss()(net(batch), batch).backward()
        if index % 2:
            optimizer.step()
    return net


@loop
def peek_and_break():
    (net, optimizer), batches = parts(), loader(5)
    next(iter(batches))
    for _ in range(2):
        with annotate("epoch"):
            for index, batch in enumerate(batches):
                if index == 2:
                    break
                train(net, optimizer, batch)
    return net


@loop
def two_optimizers():
    net = Net()
    optimizers = [torch.optim.SGD([each], 0.1) for each in net.parameters()]
    for _ in range(3):
        net(X).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
    return net


@loop
def gan():
    (maker, make), (critic, judge) = parts(), parts()
    for batch in loader():
        critic(maker(batch).detach()).sum().backward()
        judge.step()
        critic(maker(batch)).sum().backward()
        make.step()
    return maker


@loop
def unused_optimizer():
    (net, optimizer), _unused = parts(), parts()
    for batch in loader():
        train(net, optimizer, batch)
    return net


@loop
def closure():
    net = Net()
    optimizer = torch.optim.LBFGS(net.parameters(), max_iter=2)

    def evaluate():
        optimizer.zero_grad()
        loss = net(X).square().sum()
        loss.backward()
        return loss

    for _ in range(2):
        optimizer.step(evaluate)
    return net


@loop
def closure_until_an_error():
    net, optimizer = parts()
    with contextlib.suppress(RuntimeError):
        for batch in (X, X, X, X[:, :1]):
            optimizer.step(lambda batch=batch: net(batch).sum().backward())
    return net


@loop
def optimizer_in_backward():
    net = Net()
    optimizers = {each: torch.optim.SGD([each], 0.1) for each in net.parameters()}
    for each in optimizers:
        each.register_post_accumulate_grad_hook(lambda parameter: optimizers[parameter].step())
    for _ in range(3):
        net(X).sum().backward()
    return net


@loop
def recomputation():
    net, optimizer = parts()
    for batch in loader():
        checkpoint(net, batch.requires_grad_(), use_reentrant=True).sum().backward()
        optimizer.step()
    return net


@loop
def teacher_and_student():
    teacher, (student, optimizer) = Net().eval(), parts()
    for _ in range(3):
        with torch.no_grad():
            target = teacher(X)
        (student(X) - target).sum().backward()
        optimizer.step()
    return student


def with_evaluation(evaluate):
    (net, optimizer), batches, held_out = parts(), loader(), loader(2)
    for _ in range(2):
        for batch in batches:
            net.train()  # after the fetch, as in Hugging Face's Trainer
            train(net, optimizer, batch)
        evaluate(net, held_out)
        torch.save(net.state_dict(), "net.pt")
        pickle.dumps(X)
    return net


@loop
def evaluation_without_gradients():
    return with_evaluation(torch.no_grad()(lambda net, batches: [net(batch) for batch in batches]))


@loop
def evaluation_in_eval_mode():
    return with_evaluation(lambda net, batches: (net.eval(), [net(batch) for batch in batches]))


@loop
def evaluation_with_no_loader():
    return with_evaluation(torch.no_grad()(lambda net, batches: [net.eval()(X) for _ in range(2)]))


@loop
def evaluation_known_late():
    return with_evaluation(lambda net, batches: [torch.no_grad()(net)(batch) for batch in batches])


@loop
def evaluation_first():
    net, optimizer = parts()
    with torch.no_grad():
        net.eval()(X)
    for _ in range(3):
        train(net.train(), optimizer)
    return net


@loop
def evaluation_in_mid_step():
    net, optimizer = parts()
    for batch in loader():
        net(batch).sum().backward()
        with torch.no_grad():
            for held_out in loader(1):
                net(held_out)
        net(batch).sum().backward()
        optimizer.step()
    return net


@loop
def fetch_without_gradients():
    net, optimizer = parts()
    batches = iter(loader())
    for _ in range(3):
        train(net, optimizer, torch.no_grad()(next)(batches))
    return net


@loop
def inference():
    net = Net()
    for batch in loader():
        net(batch)
    return net


@loop
def own_steps():
    net, optimizer = parts()
    for batch in rangesvc.steps(loader()):
        train(net, optimizer, batch)
    return net


@loop
def own_steps_until_an_error():
    net, optimizer = parts()
    with contextlib.suppress(KeyboardInterrupt):
        for index, batch in enumerate(rangesvc.steps(loader(5))):
            if index == 3:
                raise KeyboardInterrupt
            train(net, optimizer, batch)
    return net


@loop
def own_steps_with_errors():
    net, optimizer = parts()
    for index in range(4):
        with contextlib.suppress(MemoryError), rangesvc.step():
            train(net, optimizer)
            if index % 2:
                raise MemoryError
    return net


@loop
def own_steps_in_a_handler_until_a_break():
    net, optimizer = parts()
    try:
        raise MemoryError
    except MemoryError:
        for index, batch in enumerate(rangesvc.steps(loader(5))):
            train(net, optimizer, batch)
            if index == 2:
                break
    return net


@loop
def own_step_after_the_fetch():
    net, optimizer = parts()
    for batch in loader():
        with rangesvc.step():
            train(net, optimizer, batch)
    return net


@loop
def own_range_named_step():
    net, optimizer = parts()
    for _ in range(3):
        with annotate("step"):
            train(net, optimizer)
    return net


@loop
def own_ranges_inside():
    net, optimizer = parts()
    with annotate("train"):
        for batch in loader():
            loss = net(batch).sum()
            with annotate("backward"):
                loss.backward()
            with annotate("update"):
                optimizer.step()
    return net


@loop
def own_range_round_the_fetch():
    net, optimizer = parts()
    batches = iter(loader())
    for _ in range(3):
        with annotate("data"):
            batch = next(batches)
        train(net, optimizer, batch)
    return net


@loop
def own_ranges_round_each_part():
    net, optimizer = parts()
    for _ in range(3):
        with annotate("forward"):
            loss = net(X).sum()
        loss.backward()
        with annotate("update"):
            optimizer.step()
    return net


@loop
def accumulation_across_epochs():
    (net, optimizer), taken = parts(), 0
    for _ in range(2):
        with annotate("epoch"):
            for batch in loader(3):
                net(batch).sum().backward()
                taken += 1
                if taken % 2 == 0:
                    optimizer.step()
    return net


@loop
def own_range_after_the_first_fetch():
    net, optimizer = parts()
    batch = next(iter(loader()))
    with annotate("train"):
        for _ in range(3):
            train(net, optimizer, batch)
    return net


@loop
def errors():
    net, optimizer = parts()
    for batch in loader():
        for fail in (
            lambda: net(X[:, :1]),
            lambda: X.sum().backward(),
            lambda: optimizer.step(lambda: 1 / 0),
        ):
            try:
                fail()
            except (RuntimeError, ZeroDivisionError):
                continue
        train(net, optimizer, batch)
    return net


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = Net(), Net()

    def forward(self, x):
        return checkpoint(self.decoder, self.encoder(x), use_reentrant=True)


@loop
def parts_called_directly():
    net = Pair()
    optimizer = torch.optim.Adam(net.parameters())
    for _ in range(3):
        net.decoder(net(X)).sum().backward()
        optimizer.step()
    for _ in range(2):
        net.decoder(net.encoder(X)).sum().backward()
        optimizer.step()
    return net


def warn_at_each_level(*args):
    for level in range(2, 9):
        warnings.warn(f"level {level}", stacklevel=level)


class Warner(torch.optim.SGD):
    def step(self, closure=None):
        warn_at_each_level()
        return super().step(closure)


@loop
def warnings_that_name_a_caller():
    net = nn.Sequential(nn.Linear(2, 2), nn.Softmax())
    optimizer = Warner(net.parameters())
    net[0].register_forward_hook(warn_at_each_level)
    net[0].bias.register_hook(warn_at_each_level)
    for batch in loader(collate_fn=lambda rows: warn_at_each_level() or X):
        optimizer.step(lambda batch=batch: net(net[1](batch)).sum().backward())
    return net


@loop
def on_a_thread():
    net, optimizer = parts()
    thread = threading.Thread(target=lambda: [train(net, optimizer, batch) for batch in loader()])
    thread.start()
    thread.join()
    return net


@loop
def turned_on_late(turn_on):
    net, optimizer = parts()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    turn_on()
    for batch in loader():
        train(net, optimizer, batch)
        scheduler.step()
    return net


@loop
def compiled():
    graphs = []
    net, optimizer = parts()

    def keep(gm, inputs):
        graphs.append([str(node.target) for node in gm.graph.nodes if node.op != "placeholder"])
        return gm

    fast_net = torch.compile(net, backend=keep, fullgraph=True)
    fast_step = torch.compile(lambda: optimizer.step(), backend=keep)
    for batch in loader():
        fast_net(batch).sum().backward()
        fast_step()
    net.graphs = [[target.partition(" at 0x")[0] for target in graph] for graph in graphs]
    return net


@loop
def window():
    rangesvc.configure(steps="1:3")
    return two_epochs()


def trial(name, is_on):
    """Returns all that annotating must leave as it was."""
    torch.manual_seed(0)
    turn_on = rangesvc.torch.annotate_training if is_on else tuple
    rangesvc.configure(backend="trace", output=f"{name}.json" if is_on else os.devnull)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if name == "turned_on_late":
            net = LOOPS[name](turn_on)
        else:
            turn_on()
            net = LOOPS[name]()
    saved = io.BytesIO()
    torch.save(net, saved)
    return {
        "parameters": [each.tolist() for each in net.parameters()],
        "saved bytes": len(saved.getvalue()),
        "next random number": torch.rand(1).item(),
        "graphs": getattr(net, "graphs", None),
        "warnings": [
            (str(each.message), place_of(each)) for each in caught if "fork" not in str(each.message)
        ],
    }


def place_of(warning):
    """`_roots.py` takes the place of one frame in torch's `module.py`."""
    name = os.path.basename(warning.filename)
    return "module.py" if name in ("module.py", "_roots.py") else f"{name}:{warning.lineno}"


def main(names):
    torch.optim.SGD([X], 0.1)  # this loads the compiler, once for all forks
    for name in names:
        for is_on in (False, True):
            if os.fork() == 0:
                try:
                    print(json.dumps([name, is_on, trial(name, is_on)]), flush=True)
                    atexit._run_exitfuncs()
                except BaseException:
                    print(name, traceback.format_exc(), file=sys.stderr, flush=True)
                os._exit(0)
            os.wait()


if __name__ == "__main__":
    main(sys.argv[1:] or LOOPS)
