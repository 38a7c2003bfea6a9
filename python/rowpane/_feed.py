"""Joins an order to a source: keeps batches in the making, and their rows in the cache."""

import os
from collections import deque
from collections.abc import Callable, Generator
from typing import TypeGuard

import numpy as np

from rowpane import _core
from rowpane._background import Background
from rowpane._protocol import Batch, CachedSource, Hold, Indices, NativeSource, Pending, Source
from rowpane._schedule import Position, Schedule

_QUEUE_BYTES = 32 * 2**20
_USUAL_DEPTH = 4
_NEVER = 2**63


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
    shortest, all_valid = int(lengths.min()), np.ones(schedule.batch_size, dtype=bool)

    submit: Callable[[Indices], Pending]
    background = None
    if is_native(source):
        fitting = _QUEUE_BYTES // max(1, source._sample_bytes * schedule.batch_size)
        submit, depth = source._submit, max(2, min(fitting, max(_USUAL_DEPTH, 2 * source.threads)))
    else:
        background = Background(source, announce=not is_cached(source))
        submit, depth = background.submit, _USUAL_DEPTH
    holds = _Holds(source, order, waves_held, end) if is_cached(source) else None
    queue: deque[tuple[Indices, Pending]] = deque()

    def request(first: int) -> None:
        indices = order.read(first, min(first + lane_step, end))
        queue.append((indices, submit(indices)))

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
        for first in firsts[:depth]:
            request(first)
        for first in firsts:
            if os.getpid() != pid:
                raise RuntimeError(
                    "a pass cannot go on in a forked process; call iter(loader) there"
                )
            batch = queue[0][1].result()
            batch["sample_index"] = queue.popleft()[0]
            if first + lane_step <= shortest:
                batch["sample_valid"] = all_valid.copy()
            else:
                places = np.arange(first, min(first + lane_step, end))
                batch["sample_valid"] = (places < lengths[:, None]).ravel()
            if holds and first + firsts.step >= change:
                change = holds.advance(first + firsts.step)
            if (ahead := first + depth * firsts.step) < firsts.stop:
                request(ahead)
            elif not queue:
                stop()  # a caller that knows len() may never ask for more
            yield batch
    except KeyboardInterrupt:
        if background:
            background.cancel()  # the user wants out now, whatever `take` is doing
            background = None
        raise
    finally:
        stop()
