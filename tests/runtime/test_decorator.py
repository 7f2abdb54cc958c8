"""Decorated functions, methods and other callables behave as they did, inside a range."""

import copy
import functools
import inspect
import pickle
import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesvc import annotate
from rangesvc.testing import record


def names(recording):
    assert not recording.open
    assert not recording.marks
    return [finished.name for finished in recording.ranges]


@annotate
def scale(x: "typing.SupportsInt", /, factor=2, *rest, offset=0, **options) -> int:
    """Scales."""
    return x * factor + offset


@annotate("cached")
@functools.lru_cache
def square(x):
    return x * x


class Model:
    def __init__(self, *layers):
        self.layers = list(layers)

    def __call__(self, x):
        return x + len(self)

    def __len__(self):
        return len(self.layers)

    def forward(self, x):
        return x + len(self)


def test_a_function_keeps_its_name_documentation_and_hints():
    assert (scale.__name__, scale.__doc__, scale.__module__) == ("scale", "Scales.", __name__)
    assert typing.get_type_hints(scale) == {"x": typing.SupportsInt, "return": int}
    assert inspect.getfullargspec(scale) == inspect.getfullargspec(scale.__wrapped__)
    assert scale.__globals__ is globals()


def test_the_default_name_is_the_qualified_name():
    shared = annotate(domain="model")
    with record() as recording:
        assert scale(3) == 6
        shared(Model.forward)(Model(), 1)
        shared(len)("")
    assert names(recording) == ["scale", "Model.forward", "len"]
    assert recording.ranges[1].domain == "model"


def test_recursion_nests_and_an_exception_ends_every_level():
    @annotate("descend")
    def descend(depth):
        return descend(depth - 1) if depth else 1 / 0

    with record() as recording, pytest.raises(ZeroDivisionError):
        descend(2)
    assert [len(finished.path) for finished in recording.ranges] == [3, 2, 1]
    assert not recording.open


NAMES = ["a", "self", "scope", "enter", "wrapper", "_range_scope", "_range__target", "BaseException", "é"]


@st.composite
def signatures(draw):
    kinds = inspect.Parameter
    chosen = draw(st.lists(st.sampled_from(NAMES), unique=True, max_size=6))
    order = sorted(draw(st.sampled_from(list(type(kinds.KEYWORD_ONLY)))) for _ in chosen)
    first_default = draw(st.integers(0, 6))
    parameters = []
    for index, (name, kind) in enumerate(zip(chosen, order, strict=True)):
        if kind not in (kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD):
            parameters.append(kinds(name, kind, default=-index if index >= first_default else kinds.empty))
        elif kind not in order[:index]:
            parameters.append(kinds(name, kind))
    return inspect.Signature(parameters)


def first_result(function, args, kwargs):
    try:
        result = function(*args, **kwargs)
    except TypeError as error:
        return str(error)
    if isinstance(result, dict):
        return result
    try:
        return (result.asend(None) if inspect.isasyncgen(result) else result).send(None)
    except StopIteration as stop:
        return stop.value


@given(
    signatures(),
    st.sampled_from(["def", "async def"]),
    st.sampled_from(["return", "yield"]),
    st.lists(st.integers(0, 9), max_size=4),
    st.dictionaries(st.sampled_from(NAMES), st.integers(0, 9), max_size=3),
)
def test_any_call_to_any_signature_gives_the_same_result_or_error(signature, define, give, args, kwargs):
    namespace = {}
    exec(f"{define} f{signature}: {give} dict(locals())", namespace)
    plain = namespace["f"]
    decorated = annotate("f")(plain)
    assert inspect.signature(decorated, follow_wrapped=False) == signature
    for check in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        assert check(decorated) == check(plain)
    assert first_result(decorated, args, kwargs) == first_result(plain, args, kwargs)


def test_a_mutable_default_is_the_same_object():
    def collect(item, into=[], *, seen={}):  # noqa: B006
        return into, seen

    into, seen = annotate(collect)(1)
    assert into is collect.__defaults__[0]
    assert seen is collect.__kwdefaults__["seen"]


def test_a_function_is_called_by_its_real_parameters_not_its_declared_ones():
    @annotate
    @functools.wraps(Model.forward)
    def retrying(*args, retries=0):
        return args, retries

    assert retrying(1, 2, 3, retries=4) == ((1, 2, 3), 4)
    assert inspect.signature(retrying) == inspect.signature(Model.forward)


def test_parameters_that_no_def_could_have_still_work():
    def generated(x):
        return x

    generated.__code__ = generated.__code__.replace(co_varnames=("not a name",))
    assert annotate(generated)(**{"not a name": 3}) == 3


def test_each_wrapper_has_its_own_code_named_for_the_function():
    first, second = annotate(Model.forward), annotate(Model.forward)
    assert first.__code__ is not second.__code__
    assert first.__code__.co_name == "forward"


def test_methods_and_properties_work_in_either_order():
    class Shape:
        @annotate("class outside")
        @classmethod
        def outer(cls):
            return cls

        @classmethod
        @annotate("class inside")
        def inner(cls):
            return cls

        @annotate("static")
        @staticmethod
        def echo(x):
            return x

        @annotate("lazy")
        @functools.cached_property
        def area(self):
            return 6

        @annotate("memo")
        @functools.lru_cache  # noqa: B019
        def itself(self):
            return self

        width = annotate("width")(
            property(lambda self: self.w, lambda self, w: setattr(self, "w", w), doc="W")
        )

    shape = Shape()
    with record() as recording:
        shape.width = 4
        assert (shape.outer(), shape.inner(), shape.echo(1)) == (Shape, Shape, 1)
        assert (shape.area, shape.area, shape.itself(), shape.width) == (6, 6, shape, 4)
    assert names(recording) == ["class outside", "class inside", "static", "lazy", "memo", "width"]
    assert Shape.width.__doc__ == "W"


def test_a_builtin_does_not_turn_into_a_method():
    class Holder:
        size = annotate(len)

    assert Holder().size("abc") == 3


def test_a_cache_keeps_its_methods():
    square.cache_clear()
    with record() as recording:
        assert [square(3), square(3)] == [9, 9]
    assert names(recording) == ["cached", "cached"]
    assert square.cache_info().hits == 1


def test_a_callable_object_keeps_its_class_attributes_and_protocols():
    model = Model("a")
    decorated = annotate(model)
    decorated.layers = ["a", "b"]
    with record() as recording:
        assert decorated(1) == 3
    assert names(recording) == ["Model"]
    assert isinstance(decorated, Model)
    assert len(decorated) == len(model) == 2
    assert copy.deepcopy(decorated).layers is not model.layers


def test_a_deep_copy_of_an_object_calls_its_own_decorated_method():
    model = Model()
    model.forward = annotate(model.forward)
    duplicate = copy.deepcopy(model)
    duplicate.layers.append("a")
    with record() as recording:
        assert (model.forward(0), duplicate.forward(0)) == (0, 1)
    assert names(recording) == ["Model.forward"] * 2


@pytest.mark.parametrize("target", [abs, functools.partial(pow, exp=2), Model("a"), square])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_other_callables_keep_their_range(target, duplicate):
    decorated = duplicate(annotate("outer")(target))
    assert inspect.signature(decorated) == inspect.signature(target)
    expected = target(-3)
    with record() as recording:
        assert decorated(-3) == expected
    assert names(recording)[-1] == "outer"


@pytest.mark.parametrize("function", [scale, square])
def test_a_module_level_function_pickles_by_name(function):
    assert pickle.loads(pickle.dumps(function)) is function


def test_cloudpickle_carries_a_scripts_functions_to_another_process(run_python):
    run_python("""
        import cloudpickle
        from rangesvc import annotate

        BASE = 10
        @annotate
        def plain(x, *, y=1): return BASE + x + y
        @annotate
        def generator(): yield BASE
        @annotate
        async def stream(): yield BASE
        @annotate
        async def coroutine(): return [x async for x in stream()]

        with open("functions.pickle", "wb") as file:
            cloudpickle.dump((plain, generator, coroutine), file)
    """)
    result = run_python("""
        import asyncio, pickle
        from rangesvc.testing import record

        with open("functions.pickle", "rb") as file:
            plain, generator, coroutine = pickle.load(file)
        with record() as recording:
            print(plain(1), list(generator()), asyncio.run(coroutine()))
        print(*sorted({finished.name for finished in recording.ranges}))
    """)
    assert result.stdout.splitlines() == ["12 [10] [10]", "coroutine generator plain stream"]


def test_a_class_is_returned_unchanged_with_one_warning():
    class Untouched:
        pass

    with pytest.warns(RuntimeWarning, match="Untouched.*Decorate its methods") as caught:
        assert annotate(Untouched) is annotate("x")(Untouched) is Untouched
    assert len(caught) == 1


def test_an_interrupt_at_any_moment_leaves_no_range_open(run_python):
    result = run_python("""
        import signal
        import rangesvc.testing

        @rangesvc.annotate
        def work(): pass
        @rangesvc.annotate
        def items(): yield from range(3)
        @rangesvc.annotate
        async def fetch(): pass

        rangesvc.configure(backend="trace", output="out.json")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 2e-5 + attempt * 1e-7)
                while True:
                    work(), list(items()), next(fetch().__await__(), None)
            except KeyboardInterrupt:
                pass
        with rangesvc.testing.record() as recording:
            work()
        print(recording.ranges[0].path)
    """)
    assert result.stdout == "('work',)\n"


def test_decorating_imports_nothing_slow(run_python):
    result = run_python("""
        import sys
        before = set(sys.modules)
        from rangesvc import annotate
        annotate(lambda: None)()
        print(sorted({"inspect", "typing", "asyncio"} & (set(sys.modules) - before)))
    """)
    assert result.stdout == "[]\n"
