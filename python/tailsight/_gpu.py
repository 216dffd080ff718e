"""PyTorch's CUDA allocator and streams. Never imports torch, and never starts CUDA."""

import asyncio
import sys
from dataclasses import dataclass
from typing import Any

from ._clock import SECOND, now
from ._spans import Span

_used_devices: set[int] = set()
_next_search = 0


@dataclass
class Memory:
    """The allocator's counters, summed over the devices on which the process holds memory."""

    retries: int = 0
    failures: int = 0
    reserved: int = 0
    allocated: int = 0
    # Free, but in pieces of blocks that are partly in use, so it cannot be given back.
    stranded: int = 0


def active_cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    # Another thread may be half way through importing it.
    is_initialized = getattr(cuda, "is_initialized", None)
    return cuda if is_initialized and is_initialized() else None


def read_memory() -> Memory | None:
    if (cuda := active_cuda()) is None:
        return None
    memory = Memory()
    try:
        for device in _devices(cuda):
            stats = cuda.memory_stats_as_nested_dict(device)
            memory.retries += stats["num_alloc_retries"]
            memory.failures += stats["num_ooms"]
            memory.reserved += stats["reserved_bytes"]["all"]["current"]
            memory.allocated += stats["allocated_bytes"]["all"]["current"]
            memory.stranded += stats["inactive_split_bytes"]["all"]["current"]
    except (RuntimeError, KeyError):
        # A plugged-in allocator keeps no statistics.
        return None
    return memory


def record_memory(span: Span, before: Memory) -> None:
    if (after := read_memory()) is None:
        return
    span.mark("gpu.memory.alloc_retries", max(after.retries - before.retries, 0))
    span.mark("gpu.memory.reserved_bytes", after.reserved)
    span.mark("gpu.memory.allocated_bytes", after.allocated)
    span.mark("gpu.memory.fragmentation", round(after.stranded / max(after.reserved, 1), 4))
    if after.failures > before.failures:
        span.mark("gpu.memory.num_ooms", after.failures - before.failures)


def wait() -> None:
    for event in _mark_streams():
        event.synchronize()


async def wait_off_the_loop() -> None:
    for event in _mark_streams():
        if not event.query():
            await asyncio.to_thread(event.synchronize)


def _mark_streams() -> list[Any]:
    """Only this thread's streams: the work of others is not this stage's."""
    cuda = active_cuda()
    # Waiting would spoil the capture of a CUDA graph.
    if cuda is None or cuda.is_current_stream_capturing():
        return []
    return [cuda.current_stream(device).record_event() for device in _devices(cuda)]


def _devices(cuda: Any) -> set[int]:
    """Touching a stream of an unused device would create a context there."""
    global _used_devices, _next_search
    if now() >= _next_search or not _used_devices:
        _next_search = now() + SECOND
        try:
            found = {one for one in range(cuda.device_count()) if cuda.memory_reserved(one) > 0}
        except RuntimeError:
            found = {cuda.current_device()}
        _used_devices = _used_devices | found
    return _used_devices
