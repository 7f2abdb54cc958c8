"""Which range of one run is which of another."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rangesvc.trace.diff._pairs import pair_paths

LAYERS = ["model", "model.0", "model.0.attn", "model.1", "model.1.attn", "head"]


def tree(root, names):
    """The paths of modules with these qualified names."""
    return [(root,)] + [
        (root, *(each for each in names if f"{name}.".startswith(f"{each}."))) for name in names
    ]


def names_paired(before, after):
    return {new[-1]: old[-1] for new, old in pair_paths(before, after).items()}


def test_the_longest_ending_wins_and_an_ambiguous_one_pairs_nothing():
    before = [("a", "l0", "attn"), ("a", "l1", "attn"), ("a", "x", "mlp"), ("a", "y", "mlp"), ("step",)]
    after = [("l1", "attn"), ("b", "l0", "attn"), ("b", "mlp"), ("ProfilerStep",)]
    assert pair_paths(before, after) == {after[0]: before[1], after[1]: before[0], after[3]: before[4]}


paths = st.sets(
    st.lists(
        st.sampled_from(["a", "b", "c", "module", "module.a", "b.base_layer"]), min_size=1, max_size=4
    ).map(tuple)
)


@given(paths, paths)
def test_pairs_are_one_to_one_and_the_same_in_both_directions(before, after):
    pairs = pair_paths(before, after)
    assert {old: new for new, old in pairs.items()} == pair_paths(after, before)
    assert len(set(pairs.values())) == len(pairs)
    assert all(pairs[path] == path for path in before & after)


@pytest.mark.parametrize(
    "wrapper",
    [
        "module",
        "_orig_mod",
        "_orig_mod.module",
        "_fsdp_wrapped_module",
        "module.base_model.model",
        "net",
        "model",
    ],
)
def test_modules_pair_through_a_wrappers_prefix(wrapper):
    after = tree("Wrapper", [wrapper, *(f"{wrapper}.{name}" for name in LAYERS)])
    expected = {wrapper: "Net"} | {f"{wrapper}.{name}": name for name in LAYERS}
    assert names_paired(tree("Net", LAYERS), after) == expected


def test_a_wrapper_round_each_layer_is_seen_through():
    wrapped = [name.replace(".attn", "._checkpoint_wrapped_module.attn") for name in LAYERS]
    assert names_paired(tree("Net", LAYERS), tree("Net", wrapped)) == {"Net": "Net"} | dict(
        zip(wrapped, LAYERS, strict=True)
    )


def test_a_base_layer_pairs_only_where_its_adapter_has_no_range():
    before = [("q",), ("q", "aten::mm")]
    inner = [("q.base_layer",), ("q.base_layer", "aten::mm"), ("q.lora_A",), ("q.lora_A", "aten::mm")]
    assert pair_paths(before, inner) == {inner[0]: before[0], inner[1]: before[1]}
    nested = [("q",), *(("q", *path) for path in inner)]
    assert pair_paths(before, nested) == {("q",): ("q",), nested[2]: before[1]}


def test_neither_of_two_copies_of_a_model_pairs_with_it():
    after = tree("Distiller", [f"{copy}.{name}" for copy in ("teacher", "student") for name in LAYERS])
    assert pair_paths(tree("Net", LAYERS), after) == {}


def test_the_profilers_numbered_modules_do_not_pair_once_their_class_has_more():
    before = [("Net_0", "Block_0"), ("Net_0", "Block_0", "Linear_0"), ("Net_0", "Block_0", "Linear_1")]
    block = ("Peft_0", "Block_0")
    after = [block, (*block, "Linear_0"), (*block, "Linear_0", "Linear_1"), (*block, "Linear_2")]
    assert pair_paths(before, after) == {block: before[0]}
