"""Learns this process's rank when torch.distributed makes its default group."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from rangesvc._util import expect_rank, learn_rank, raise_if_interruption, warn_once
from rangesvc.torch import compat


def install(distributed: ModuleType) -> None:
    if not distributed.is_available() or not compat.has("ranks"):
        return
    # The program may hold `init_process_group` under a name of its own, so what that calls is wrapped.
    original = compat.set_default_group

    @functools.wraps(original)
    def set_default_group(*args: Any, **keywords: Any) -> Any:
        result = original(*args, **keywords)
        _ask(distributed)
        return result

    compat.replace("set_default_group", set_default_group)
    expect_rank()
    _ask(distributed)


def _ask(distributed: ModuleType) -> None:
    try:
        if (group := distributed.group.WORLD) is not None:
            learn_rank(group.rank(), group.size())
    except Exception as error:
        raise_if_interruption(error)
        warn_once("rank", f"cannot take the rank from torch.distributed: {type(error).__name__}: {error}")
