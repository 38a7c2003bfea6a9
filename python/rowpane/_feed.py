"""Joins an order to a source: keeps batches in the making, and their rows in the cache."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeGuard

import numpy as np

from rowpane import _core
from rowpane._background import Background
from rowpane._errors import DataError
from rowpane._protocol import (
    Batch,
    CachedSource,
    Hold,
    Indices,
    NativeSource,
    Pending,
    Source,
    part_of,
)
from rowpane._schedule import Position, Schedule

_QUEUE_BYTES = 32 * 2**20
_USUAL_DEPTH = 4
_NEVER = 2**63
# Handing work to a thread costs as much as a small batch does, so those are made several at a time.
_JOB_BYTES = 2**20
_JOB_SAMPLES = 4096


# These look at the class. `isinstance` would be fooled by a user's wrapper that forwards unknown
# attributes to a built-in source, and the wrapper's own `take` would never run.
def is_cached(source: object) -> TypeGuard[CachedSource]:
    return hasattr(type(source), "_hold") and hasattr(type(source), "_whole_bytes")


def is_native(source: object) -> TypeGuard[NativeSource]:
    """Whether batches are made without Python. Not so once a user has replaced `take`."""
    for owner in (source, *type(source).__mro__):
        members = getattr(owner, "__dict__", {})
        if "_submit" in members:
            return hasattr(type(source), "_sample_bytes")
        if "take" in members:
            return False
    return False


class _Holds:
    """Holds each lane's current stretch of waves and its next one."""

    def __init__(self, source: CachedSource, order: _core.Order, waves: int, stop: int) -> None:
        self._source, self._order, self._waves, self._stop = source, order, waves, stop
        self._lanes: list[deque[tuple[int, Hold]]] = [deque() for _ in order.lane_lengths()]

    def advance(self, position: int) -> int:
        """Everything before `position` is handed out. Returns the position of the next change."""
        for held in self._lanes:
            while held and held[0][0] <= position:
                held.popleft()[1].release()
        for count in (1, 2):  # every lane's current wave is decoded before any next one
            for lane, held in enumerate(self._lanes):
                start = held[-1][0] if held else position
                if len(held) >= count or start >= self._stop:
                    continue
                if stretch := self._order.stretch(lane, start, self._waves):
                    held.append((stretch[0], self._source._hold(stretch[1], stretch[2])))
        return min((held[0][0] for held in self._lanes if held), default=_NEVER)

    def release(self) -> None:
        self.advance(_NEVER)


def _batches_a_job(source: NativeSource, schedule: Schedule, waves_held: int, depth: int) -> int:
    """The queue stays short beside the groups that are held, or it would reach past them."""
    groups = int(np.count_nonzero(schedule.sizes))
    held = schedule.samples * min(schedule.mix * waves_held, groups) // groups
    samples = min(_JOB_SAMPLES, _JOB_BYTES // max(1, source._sample_bytes), held // (4 * depth))
    return max(1, samples // schedule.batch_size)


def _collect(source: Source, parts: list[Indices], pending: Pending) -> Iterable[Batch]:
    """The batches of one job."""
    if len(parts) == 1:
        return [pending.result()]
    try:
        whole = pending.result()
    except DataError:  # the batches before the one at fault are still due
        return map(source.take, parts)
    size = len(parts[0])
    return [part_of(whole, slice(at, at + size)) for at in range(0, size * len(parts), size)]


def feed(
    source: Source, schedule: Schedule, start: Position, steps: range, waves_held: int
) -> Generator[Batch, None, None]:
    """Yields these steps of the pass that begins at `start`."""
    positions, lane_step = schedule.lane_positions(start), schedule.lane_step
    firsts = positions[::lane_step][steps.start : steps.stop : steps.step]
    if not firsts:
        return
    order, end, pid = schedule.order(start), positions.stop, os.getpid()
    lengths = np.array(order.lane_lengths())
    shortest = int(lengths.min())

    submit: Callable[[Indices], Pending]
    background = None
    if is_native(source):
        fitting = _QUEUE_BYTES // max(1, source._sample_bytes * schedule.batch_size)
        submit, depth = source._submit, max(2, min(fitting, max(_USUAL_DEPTH, 2 * source.threads)))
        span = _batches_a_job(source, schedule, waves_held, depth)
    else:
        background = Background(source, announce=not is_cached(source))
        submit, depth = background.submit, _USUAL_DEPTH
        span = 1
    holds = _Holds(source, order, waves_held, end) if is_cached(source) else None
    queue: deque[tuple[list[Indices], Pending]] = deque()
    jobs = (firsts[at : at + span] for at in range(0, len(firsts), span))

    def request() -> None:
        if parts := [order.read(first, min(first + lane_step, end)) for first in next(jobs, ())]:
            queue.append((parts, submit(np.concatenate(parts) if span > 1 else parts[0])))

    def stop() -> None:
        if os.getpid() != pid:  # the threads and locks behind all this are the parent's
            return
        while queue:
            queue.pop()[1].cancel()
        if holds:
            holds.release()
        if background:
            background.stop()

    try:
        change = holds.advance(firsts.start) if holds else _NEVER
        for _ in range(depth):
            request()
        first = firsts.start
        while queue:
            batches = _collect(source, *queue[0])
            parts = queue.popleft()[0]
            if holds and (beyond := first + len(parts) * firsts.step) >= change:
                change = holds.advance(beyond)
            request()
            if not queue:
                stop()  # a caller that knows len() may never ask for more
            for batch, indices in zip(batches, parts, strict=True):
                batch["sample_index"] = indices
                if first + lane_step <= shortest:
                    batch["sample_valid"] = np.ones(len(indices), dtype=bool)
                else:
                    places = np.arange(first, min(first + lane_step, end))
                    batch["sample_valid"] = (places < lengths[:, None]).ravel()
                first += firsts.step
                yield batch
                if first < firsts.stop and os.getpid() != pid:
                    raise RuntimeError(
                        "a pass cannot go on in a forked process; call iter(loader) there"
                    )
    except KeyboardInterrupt:
        if background:
            background.cancel()  # the user wants out now, whatever `take` is doing
            background = None
        raise
    finally:
        stop()
