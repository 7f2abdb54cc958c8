"""`annotate` is a class, as in the nvtx package."""

import asyncio
import copy
import inspect
import pickle
import weakref

import pytest

from rangesvc import annotate


class Layer(annotate):
    def __init__(self, number, *, log=None):
        super().__init__(f"layer {number}", domain="model")
        self.number, self.log = number, log

    def __enter__(self):
        self.log.append("enter")
        return super().__enter__()

    def __exit__(self, exc_type, exc_value, traceback):
        self.log.append(exc_type)
        return super().__exit__(exc_type, exc_value, traceback)


class Plain(annotate):
    pass


class Slotted(annotate):
    __slots__ = ("extra",)


def paths(recording):
    return ["/".join(found.path) for found in recording.ranges]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("kind", [annotate, Plain, Slotted])
def test_every_annotation_is_an_instance_that_pickles(kind, backward, recording):
    made = kind("a", payload=1, backward=backward)
    for scope in (made, pickle.loads(pickle.dumps(made)), copy.deepcopy(made)):
        assert isinstance(scope, kind) and isinstance(scope, annotate)
        assert (scope.message, scope.payload) == ("a", 1)
        with scope as entered:
            assert entered is scope
    assert paths(recording) == ["a"] * 3


def test_a_subclass_has_its_own_signature_methods_and_attributes(recording):
    layer = pickle.loads(pickle.dumps(Layer(3, log=[])))
    with pytest.raises(KeyError), layer as entered, annotate("inner"):
        raise KeyError
    assert (entered.number, entered.log, entered.domain) == (3, ["enter", KeyError], "model")
    assert sorted(paths(recording)) == ["layer 3", "layer 3/inner"]


def test_a_subclass_decorates(recording):
    def double(value):
        return 2 * value

    assert [Layer(1)(double)(2), Plain(double)(2), Plain()(double)(2)] == [4, 4, 4]
    assert paths(recording) == ["layer 1", double.__qualname__, double.__qualname__]


def test_a_subclass_works_with_async_with(recording):
    async def main():
        async with Plain("a") as entered:
            return entered

    assert type(asyncio.run(main())) is Plain
    assert paths(recording) == ["a"]


def test_a_subclass_can_use_the_names_of_fields_for_its_attributes(recording):
    class Own(annotate):
        def __init__(self, message):
            self.message, self.args = message, (1, 2)
            annotate.__init__(self, message.upper())

    with Own("a") as own:
        assert (own.message, own.args) == ("a", (1, 2))
    assert paths(recording) == ["A"]


def test_an_instance_is_not_kept_alive(recording):
    with Plain("a") as scope:
        reference = weakref.ref(scope)
    del scope
    assert reference() is None


def test_a_caller_that_ignores_vectorcall_gets_a_range(recording):
    scope = type.__call__(annotate, "a", color="red")
    with scope:
        assert scope(len)("ab") == 2
    assert sorted(paths(recording)) == ["a", "a/a"]


def test_the_signature_lists_the_arguments():
    names = ["message", "color", "domain", "category", "payload", "args", "backward"]
    assert list(inspect.signature(annotate).parameters) == names
