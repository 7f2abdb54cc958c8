"""Kernels' names as the tables show them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesvc.cli import main
from rangesvc.trace.model import short_kernel_name, short_kernel_names
from tests.trace.summaries import launch, span, write

ADD = "at::native::CUDAFunctor_add<c10::Half>"


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void at::native::(anonymous namespace)::fill<4, c10::Half>(int, char*)", "fill<4, Half>"),
        (f"void loop<4, Add<{'Long, ' * 30}float> >(int)", "loop<4, Add<> >"),
        ("Memcpy HtoD (Pinned -> Device)", "Memcpy HtoD (Pinned -> Device)"),
        (
            "std::enable_if<(((8)>(0)))&&b<int>::exists, void>::type a::norm<int, 8>(int*)",
            "a::norm<int, 8>",
        ),
        ("std::enable_if<(2)<(4), void>::type scan<2>(int*)", "scan<2>"),
        (
            f"void each<4, gpu_kernel_impl_nocast<{ADD} >(Iterator&, {ADD} const&)::{{lambda(int)#1}}>(int)",
            "each<4, CUDAFunctor_add<Half> >",
        ),
        (
            "void each<(int)4, neg(Iterator &)::[lambda() (instance 2)]::operator ()() const"
            "::[lambda(float) (instance 1)], std::array<char *, (unsigned long)2>>(int)",
            "each<4, neg(float)>",
        ),
        ("_ZN3moe4sortIDF16bLi8", "moe::sort"),
        ("Cijk_Alik_Bljk_MT64x32x256" + "_LPA16" * 50, "Cijk_Alik_Bljk_MT64x32x256.."),
    ],
)
def test_a_short_name_keeps_the_function_and_its_operation(name, short):
    assert short_kernel_name(name) == short


@given(st.lists(st.lists(st.sampled_from(["void ", "a::", "f", "_Z1", *"<>(),* ", "int"])).map("".join)))
def test_any_names_can_be_shortened_and_stay_distinct(names):
    short = short_kernel_names(names)
    assert list(short) == list(dict.fromkeys(names))
    assert len(set(short.values())) == len(short)


def test_kernels_that_would_look_alike_show_where_they_differ(tmp_path, capsys):
    kernels = launch(1, "void sum<4>(float*)", 10, 9), launch(2, "void sum<4>(double*)", 20, 9)
    main(["summary", str(write(tmp_path / "trace.json", span("r", 0, 50), *kernels)), "--kernels", "2"])
    output = capsys.readouterr().out
    assert "sum<4> [float]" in output and "sum<4> [double]" in output


def test_a_narrow_terminal_keeps_the_part_that_differs(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = [f"{'gemm_' * 15}tile{size}{'_stage' * 15}" for size in (64, 128)]
    kernels = launch(1, names[0], 10, 9), launch(2, names[1], 20, 9)
    main(["summary", str(write(tmp_path / "trace.json", span("r", 0, 50), *kernels)), "--kernels", "2"])
    output = capsys.readouterr().out
    assert "tile64" in output and "tile128" in output
    assert max(map(len, output.splitlines())) <= 80
