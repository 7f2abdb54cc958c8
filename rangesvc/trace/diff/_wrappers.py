"""Gives modules the names that they would have without a wrapper, such as LoRA's or DDP's."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Set

# A name may go on after a space, as in "layers.0 (backward)".
_PREFIX = re.compile(r"^(?:(?:module|base_model\.model)(?:\.|(?= |$)))+")
_INNER = "_orig_mod|_fsdp_wrapped_module|_fpw_module|_checkpoint_wrapped_module|_forward_module"
_WRAPPER_PART = re.compile(rf"\.(?:{_INNER}|base_layer)(?=[. ]|$)|^(?:(?:{_INNER})(?:\.|(?= |$)))+")
_FEWEST_TO_SHOW_A_PREFIX = 3


def without_known_wrappers(name: str) -> str:
    """Empty for the wrapped model itself, whose name is all prefix."""
    name = _PREFIX.sub("", _WRAPPER_PART.sub("", name))
    return "" if name.startswith(" ") else name


def without_shared_prefix(names: Set[str], others: Set[str]) -> dict[str, str]:
    """New names for those of `names` that a wrapper of the user's own put under one attribute.

    A prefix counts only if it stands out. With `teacher.` and `student.`, either could be the old model.
    """
    lost = others - names
    found: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name in names - others:
        for dot in re.finditer(r"\.", name):
            if name[dot.end() :] in lost:
                found[name[: dot.end()]][name] = name[dot.end() :]
    best, *rivals = sorted(found.items(), key=lambda item: -len(item[1])) or [("", {})]
    prefix, renamed = best
    # Backward ranges repeat the names.
    evidence = {name.partition(" ")[0] for name in renamed.values()}
    if len(evidence) < _FEWEST_TO_SHOW_A_PREFIX:
        return {}
    if 2 * len(renamed) <= len(lost) or any(2 * len(rival) >= len(renamed) for _, rival in rivals):
        return {}

    # Under `model.`, the name `model` is the whole of the old model, and no longer its child of that name.
    whole = {name: "" for name in names if name.partition(" ")[0] == prefix[:-1]}
    return whole | {name: name.removeprefix(prefix) for name in names if name.startswith(prefix)}
