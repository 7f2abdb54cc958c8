"""`rangesvc causal show`, on small profiles with known answers and on real ones."""

import gzip
import json

import pytest

from rangesvc.causal.runtime._coz_writer import CozWriter
from rangesvc.causal.runtime._experiments import Result
from rangesvc.cli import main


def trial(name, speedup, duration, delta=10, point="step"):
    return (
        f"experiment\tselected={name}\tspeedup={speedup / 100:.2f}\tduration={duration}\tselected-samples=1\n"
        f"throughput-point\tname={point}\tdelta={delta}\n"
    )


def curve(name, durations):
    return "".join(trial(name, speedup, duration) for speedup, duration in {0: 1000, **durations}.items())


def rocprof(root="rocprofsys", address=0, points=({"delta": 10}, {"delta": 10})):
    selection = {"symbol_address": address, "info": {"file": "a.cpp", "line": 7, "dfunc": "f(int)"}}
    experiments = [
        {
            "virtual_speedup": speedup,
            "duration": duration,
            "selection": selection,
            "progress_points": [{"name": "step", **point}],
        }
        for speedup, duration, point in zip((0, 50), (1000, 750), points, strict=True)
    ]
    return json.dumps({root: {"causal": {"records": [{"experiments": experiments}]}}})


CLEAN = "startup\ttime=1\n" + curve("f(a = 1, b)", {55: 750})


def gains(experiment):
    return {point["speedup"]: point["program_speedup"] for point in experiment["points"]}


@pytest.fixture
def save(tmp_path):
    def write(content, name="profile.coz"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def show(capsys):
    def run(*arguments):
        assert main(["causal", "show", *map(str, arguments), "--json"]) == 0
        output, run.warnings = capsys.readouterr()
        return json.loads(output)["experiments"]

    return run


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("omnitrace_fast_func.coz", [0, -1.7623, -1.5829, -1.6489]),
        ("omnitrace_experiments1.json", [0, 10.3943, 18.168, 19.038]),
    ],
)
def test_real_profiles_give_the_known_speedups(shared_traces, show, name, expected):
    (experiment,) = show(shared_traces / "causal" / name)
    assert [round(gain, 4) for gain in gains(experiment).values()] == expected


def test_every_real_profile_is_read_and_missing_baselines_are_listed(shared_traces, show):
    each = {path.name: show(path) for path in (shared_traces / "causal").iterdir()}
    assert all(each.values())
    reasons = [experiment["reason"] for experiment in each["coz_dedup.coz.gz"]]
    assert (len(reasons), reasons.count("no baseline")) == (74, 32)
    assert len(show("-w", shared_traces / "causal")) == sum(map(len, each.values()))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode()),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("throughput-point\tname=step", "progress-point\tname=step\ttype=source"),
        CLEAN + "\ufeff" + CLEAN,
        CLEAN + "runtime\ttime=1",
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r"),
    ],
    ids=["clean", "gzip", "windows", "blank lines", "old", "appended", "no last newline", "trimmed", "cr"],
)
def test_a_file_reads_the_same_however_it_was_saved(save, show, content):
    (experiment,) = show(save(content))
    assert (experiment["name"], gains(experiment), show.warnings) == ("f(a = 1, b)", {0: 0, 55: 25}, "")


def test_a_file_cut_anywhere_gives_no_wrong_number(save, show):
    more = trial("f(a = 1, b)", 55, 750)
    for size in range(len(more)):
        assert [gains(each) for each in show(save(CLEAN + more[:size]))] == [{0: 0, 55: 25}]
    show(save(CLEAN + more[:-2]))
    assert "cut short" in show.warnings


@pytest.mark.parametrize("duration", ["", "x", -5, 2**64 - 5])
def test_the_progress_of_a_bad_experiment_goes_to_no_other(save, show, duration):
    (experiment,) = show(save(CLEAN + trial("g", 10, duration)))
    assert gains(experiment) == {0: 0, 55: 25}
    assert "skipped" in show.warnings


def test_a_curve_whose_errors_cover_zero_is_inconclusive_and_follows_the_findings(save, show, capsys):
    durations = {
        "noisy": {0: (1000, 1000), 50: (400, 1200)},
        "shaky baseline": {0: (700, 1300), 50: (900, 900)},
        "once": {0: (1000,), 50: (500,)},
        "small": {0: (999, 1001), 50: (979, 981)},
        "slower": {0: (999, 1001), 50: (1099, 1101)},
    }
    trials = (trial(name, at, ns) for name, runs in durations.items() for at in runs for ns in runs[at])
    path = save("".join(trials))
    assert [(each["name"], each["inconclusive"]) for each in show(path)] == [
        ("small", False),
        ("slower", False),
        ("once", True),
        ("noisy", True),
        ("shaky baseline", True),
    ]
    main(["causal", "show", str(path)])
    assert capsys.readouterr().out.count("inconclusive: its errors cover zero") == 2


def test_only_our_own_names_are_unescaped(save, show):
    path, name = save(curve(r"C:\new\test.c:1", {10: 900})), "a\tb\nc\\t=\u2028"
    CozWriter(str(path)).add(Result(name, 0, 1000, 1, {name: 5}))
    path.write_bytes(path.read_bytes() + b"startup\ttime=2\n" + trial(r"d\n", 0, 1).encode())
    found = {(each["name"], each["progress_point"]) for each in show(path)}
    assert found == {(r"C:\new\test.c:1", "step"), (name, name), (r"d\n", "step")}


def test_periods_are_pooled_and_errors_scale_with_stddev(save, show):
    text = trial("a", 0, 1000) + trial("a", 50, 600, 10) + trial("a", 50, 2400, 30) + trial("a", 50, 200, 0)
    point = show(save(text), "-d", 3)[0]["points"][1]
    assert (point["program_speedup"], point["error"]) == pytest.approx((20, 30))


def test_a_lower_latency_is_a_gain(save, show):
    text = "".join(
        f"experiment\tselected=a\tspeedup={speedup}\tduration=1000\n"
        f"latency-point\tname=request\tarrivals=10\tdepartures=10\tdifference={in_flight}\n"
        for speedup, in_flight in ((0, 4), (0.5, 3))
    )
    (experiment,) = show(save(text))
    assert (experiment["kind"], gains(experiment)) == ("latency", {0: 0, 50: 25})
    (experiment,) = show(save(text.replace("difference=4", "difference=0")))
    assert experiment["reason"] == "nothing in flight in the baseline"


@pytest.mark.parametrize(
    ("content", "name", "kind"),
    [
        (rocprof(), "a.cpp:7", "throughput"),
        (rocprof("omnitrace", address=64), "f(int)", "throughput"),
        (rocprof(points=[{"delta": 0, "arrival": 5, "departure": 5}] * 2), "a.cpp:7", "latency"),
        (rocprof(points=[{"delta": 10.0}, {"delta": "10"}]), "a.cpp:7", "throughput"),
    ],
    ids=["line", "function", "latency", "rewritten numbers"],
)
def test_rocprof_json_is_read(save, show, content, name, kind):
    (experiment,) = show(save(content, "experiments.json"))
    assert (experiment["name"], experiment["kind"], gains(experiment)) == (name, kind, {0: 0, 50: 25})


def test_a_folder_counts_each_experiment_once_and_passes_over_other_files(save, show, tmp_path):
    save(rocprof(), "experiments.json")
    twin = save(curve("a.cpp:7", {50: 750}), "experiments.coz")
    save('{"traceEvents": []}', "trace.json")
    save(CLEAN, "deeper/profile.coz")
    (experiment,) = show(tmp_path, twin)
    assert [point["trials"] for point in experiment["points"]] == [1, 1]
    assert len(show(tmp_path, "-r")) == 2
    assert show("-w", tmp_path / "*.json") == [experiment]


def test_experiments_with_no_curve_are_listed_with_the_reason(save, show, capsys):
    path = save(trial("a", 10, 900) + trial("b", 0, 900, delta=0) + trial("c", 0, 900))
    reasons = {"a": "no baseline", "b": "no progress", "c": "only a baseline"}
    assert {each["name"]: each["reason"] for each in show(path)} == reasons
    main(["causal", "show", str(path)])
    assert "a (throughput of step): no baseline" in capsys.readouterr().out


THREE = (
    curve("steady", {50: 700, 100: 700}) + curve("late", {50: 1000, 100: 500}) + curve("worse", {50: 1100})
)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("-c -l", "steady late worse"),
        ("--sort max", "late steady worse"),
        ("--sort min", "worse late steady"),
        ("--sort name", "late steady worse"),
        ("-e e$", "late worse"),
        ("-p nothing", ""),
        ("-n 3", "steady late"),
        ("-n 5 -s 100", "late steady"),
    ],
)
def test_options_sort_and_filter(save, show, options, names):
    assert [each["name"] for each in show(save(THREE), *options.split())] == names.split()


@pytest.mark.parametrize(
    ("checks", "code"),
    [
        ("steady step 50 29 2 worse .* 50 -10 0.1", 0),
        ("steady step 50 29 2 -v worse .* 50 10 0.1", 1),
        (".* .* 50 30 1", 1),
        ("steady step 20 30 100", 1),
    ],
)
def test_validation_fails_on_any_miss_and_on_no_match(save, checks, code):
    assert main(["causal", "show", str(save(THREE)), "-v", *checks.split()]) == code


def test_names_cannot_drive_the_terminal(save, capsys):
    main(["causal", "show", str(save(curve("\x1b[2J[red]", {10: 900})))])
    assert capsys.readouterr().out.startswith(r"\x1b[2J[red] (throughput of step)")


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("startup\ttime=1\tformat=rangesvc.causal\tversion=2\n", "", "version 2"),
        ('{"traceEvents": []}', "", "not a causal profile"),
        (CLEAN.encode("utf-16"), "", "UTF-8"),
        (rocprof()[:-9], "", "damaged causal JSON"),
        (CLEAN, "-e (", "regular expression"),
        (CLEAN, "-v a b 10", "groups of five"),
        (CLEAN, "-s 0.5", "whole percentages"),
        (CLEAN, "-d nan", "--stddev"),
    ],
    ids=range(8),
)
def test_bad_input_gets_one_line_with_the_cause(save, capsys, content, options, cause):
    assert main(["causal", "show", str(save(content)), *options.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
