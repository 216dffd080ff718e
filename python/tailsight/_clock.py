"""Spans are timed on a monotonic clock, and dated only as they leave."""

import time

now = time.perf_counter_ns

SECOND = 1_000_000_000
MILLISECOND = 1_000_000

_WALL_TICK = int(time.get_clock_info("time").resolution * SECOND)
_offset = 0


def wall_offset() -> int:
    """What turns `now()` into Unix time. It moves only as far as a fresh reading proves it wrong."""
    global _offset
    before, wall, after = now(), time.time_ns(), now()
    _offset = min(max(_offset, wall - after), wall - before + _WALL_TICK)
    return _offset


wall_offset()
