"""Decides where steps and evaluations begin and end, from the calls that the program makes.

A step begins with its first fetch, model or backward pass, and ends when the optimizers have stepped. A tool
hears each range as it begins, so every decision is made before the call, from what earlier steps did.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from threading import get_ident

import torch
from torch import nn
from torch.optim import Optimizer

from rangesvc import _core, _runtime
from rangesvc.torch.compat import uncompiled
from rangesvc.torch.training._evaluation import Evaluation
from rangesvc.torch.training._habits import Fetch, Habits, ModelCall
from rangesvc.torch.training._roster import Roster
from rangesvc.torch.training._step import GuessedStep


class Loop:
    """A process has one, on the thread that runs backward passes."""

    def __init__(self) -> None:
        self.has_own_steps = False
        self.optimizers = Roster()
        #: Inside a fetch, a model or a pause, whose own calls say nothing about the loop. A loader's
        #: workers are forked inside one, and so stay busy.
        self.is_busy = False
        self.start_afresh()

    def start_afresh(self) -> None:
        """On the calling thread."""
        self.optimizers.stepped.clear()
        self.evaluation = Evaluation()
        self.is_in_backward = False
        #: A step or an evaluation has begun, and must be followed to its end even if its listener goes.
        self.is_under_way = False
        self.has_counted_tokens = False
        self._thread, self.thread_id = threading.current_thread(), get_ident()
        self._has_run_backward = False
        self._habits = Habits()
        self._step = GuessedStep()
        self._clear_step()

    def _clear_step(self) -> None:
        self._events: set[Fetch | ModelCall] = set()
        self._last_fetch: Fetch | None = None
        self._batches: weakref.ref[object] | None = None
        self._has_gradients = False
        self._has_inferred = False
        self._has_backward = False

    def _finds_steps(self) -> bool:
        return bool(self.optimizers.alive) and not self.has_own_steps

    def on_new_optimizer(self, optimizer: Optimizer) -> None:
        if self.has_counted_tokens and not self.has_own_steps:
            self.has_counted_tokens = False
            _runtime.window.count_afresh()
        self.optimizers.add(optimizer)

    def on_own_step(self) -> None:
        if not self.has_own_steps:
            self.has_own_steps = True
            self._withdraw_step()
            self.evaluation.end()
            _runtime.watch(self._on_range, False)

    def before_pass_over(self, dataset: object) -> None:
        """A batch that the program only looked at, or fetched before a `break`, begins no step."""
        self._end_waiting_step()
        was_left = self._batches is not None and self._last_fetch == (id(dataset), torch.is_grad_enabled())
        if not self._has_backward and (was_left or not self._habits.has_stepped):
            self._withdraw_step()

    def before_fetch(self, batches: object, dataset: object) -> bool:
        """Returns whether this fetch is the first thing in its step."""
        if self.optimizers.stepped:
            self._end_waiting_step()
        if not self.optimizers.alive or self.has_own_steps:
            return False
        is_first = not self._events and not self._has_gradients
        fetch = (id(dataset), torch.is_grad_enabled())
        is_usual = fetch in self._habits and not self.evaluation.is_open
        if not is_usual and self._feeds_an_evaluation(fetch, batches):
            self._begin_evaluation(batches)
        else:
            self._join_step()
            self._events.add(fetch)
        self._last_fetch, self._batches = fetch, weakref.ref(batches)
        return is_first

    def _feeds_an_evaluation(self, fetch: Fetch, batches: object) -> bool:
        _, has_gradients = fetch
        looks_so = not has_gradients or self._habits.is_resting()
        if self.evaluation.reads(batches):
            return looks_so or fetch not in self._habits
        # Two batches with only inference between them: an evaluation before any training.
        only_infers = self._has_inferred and not self._has_gradients and not self._habits.has_stepped
        return fetch not in self._habits and (looks_so or only_infers)

    def after_last_fetch(self, batches: object, began_step: bool) -> None:
        self._end_waiting_step()
        self._batches = None
        if began_step:
            self._withdraw_step()
        if self.evaluation.reads(batches):
            self.evaluation.close()

    def before_model(self, model: nn.Module, has_gradients: bool) -> None:
        if not self.optimizers.alive or self.has_own_steps:
            return
        call = (id(model), has_gradients, model.training)
        if has_gradients and (model.training or not self._habits.is_resting()):
            if self.evaluation.is_open and not self.evaluation.has_run_a_model and self._last_fetch:
                self._habits.learn([self._last_fetch])  # so that was a step's fetch
            self._has_gradients = True
            if model.training:
                self._habits.trained = weakref.ref(model)
        elif self.evaluation.is_open or (call not in self._habits and self._is_evaluated(model)):
            fed_the_step = self._batches if self._step.number is not None else None
            self._begin_evaluation(fed_the_step() if fed_the_step else None)
            return
        elif call in self._habits or self._step.number is not None or self._may_be_a_teacher(model):
            self._has_inferred = True
        else:
            return
        self._join_step()
        self._step.make_room()
        self._events.add(call)

    def _is_evaluated(self, model: nn.Module) -> bool:
        """Of a model that runs without gradients, as no step has run it."""
        if self._has_gradients:
            return False
        has_stepped, fetch = self._habits.has_stepped, self._last_fetch
        if self._step.number is None or fetch is None:
            return not model.training and (has_stepped or self.optimizers.trains(model))
        if not has_stepped:
            return False
        return fetch not in self._habits or (not model.training and self.optimizers.trains(model))

    def _may_be_a_teacher(self, model: nn.Module) -> bool:
        return not self._habits.has_stepped and not self.optimizers.trains(model)

    def before_backward(self) -> bool:
        """Returns whether the pass is the loop's."""
        if self.thread_id != get_ident():
            if self._has_run_backward and self._thread.is_alive():
                return False
            self.start_afresh()
            self.is_busy = False
        self._has_run_backward = self.is_in_backward = True
        if self.optimizers.alive and not self.has_own_steps:
            self._join_step()
            self._step.make_room()
            self._has_gradients = self._has_backward = True
        return True

    def after_backward(self) -> None:
        self.is_in_backward = False
        if self.optimizers.stepped and self.optimizers.have_all_stepped():  # from hooks, in the pass
            self._end_step()

    def before_closure(self) -> None:
        if self._finds_steps() and self.thread_id == get_ident():
            self._join_step()

    def after_optimizer(self, optimizer: Optimizer, is_outermost: bool) -> None:
        is_repeat = id(optimizer) in self.optimizers.stepped
        self.optimizers.note_step(optimizer)
        if not is_outermost or self.is_in_backward or self.thread_id != get_ident():
            return
        if self._step.number is None:
            self.optimizers.stepped.clear()
        elif self.optimizers.have_all_stepped():
            self._end_step()
        elif is_repeat:
            self._end_waiting_step()

    def before_pause(self, interrupts: bool) -> None:
        """An evaluation `interrupts` a step that is half done. A file that it saves is part of it."""
        self.evaluation.end()
        self._set_step_aside(interrupts)

    def at_exit(self) -> None:
        if self.thread_id == get_ident():
            self.before_pause(interrupts=False)

    def _begin_evaluation(self, batches: object | None) -> None:
        self._set_step_aside(interrupts=True)
        self.is_under_way = True
        self.evaluation.begin(batches)

    def _set_step_aside(self, interrupts: bool) -> None:
        self._end_waiting_step()
        if not self._has_gradients:
            self._withdraw_step()
        elif interrupts:
            self._step.pause()

    def _join_step(self) -> None:
        if self._step.is_running:
            return
        self.is_under_way = True
        if self.evaluation.is_open or self.evaluation.has_run_a_model:
            self.evaluation.end()
        self._step.begin()
        if self._step.openers:
            _runtime.watch(self._on_range, False)

    def _watch_for_next_step(self) -> None:
        if self._step.openers and self._finds_steps() and (_core.is_heard() or _runtime.window.has_bounds):
            _runtime.watch(self._on_range, True)

    @uncompiled
    def _on_range(self, scope: _core.Scope, handle: _core.Span | None, beginning: bool) -> None:
        if not beginning or handle is not None or not self._step.is_opened_by(scope):
            return
        may_train = torch.is_grad_enabled() and not self.evaluation.is_open
        if may_train and self._finds_steps() and self.thread_id == get_ident() and not self.is_busy:
            self._join_step()

    def _end_waiting_step(self) -> None:
        """The loop has moved on, so the other optimizers do not step with this one."""
        if self.optimizers.stepped:
            self.optimizers.stop_waiting()
            self._end_step()

    def _end_step(self) -> None:
        self.optimizers.stepped.clear()
        self._habits.has_stepped = True
        self._habits.learn(self._events)
        self._clear_step()
        self._step.end()
        self.is_under_way = False
        if self._step.openers:
            self._watch_for_next_step()

    def _withdraw_step(self) -> None:
        self._clear_step()
        if self._step.number is not None:
            self._step.withdraw()
            self._watch_for_next_step()


loop = Loop()


def install() -> None:
    _runtime.hooks.on_step.append(loop.on_own_step)
    os.register_at_fork(after_in_child=loop.start_afresh)
    atexit.register(loop.at_exit)
