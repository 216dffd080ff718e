"""The bookkeeping, against a stand-in for torch.cuda. gpu_check.py checks a real device."""

import asyncio
import sys
from types import SimpleNamespace

import pytest

from tailsight import _gpu, batch, enqueue, request, stage


class Cuda:
    """Two devices, of which the process uses the second."""

    def __init__(self):
        self.is_started = True
        self.is_capturing = False
        self.retries = 5
        self.waited_for = []

    def is_initialized(self):
        return self.is_started

    def is_current_stream_capturing(self):
        return self.is_capturing

    def device_count(self):
        return 2

    def memory_reserved(self, device):
        assert self.is_started
        return 1000 * device

    def memory_stats_as_nested_dict(self, device):
        sizes = {"reserved_bytes": 1000, "allocated_bytes": 600, "inactive_split_bytes": 250}
        stats = {key: {"all": {"current": size}} for key, size in sizes.items()}
        return stats | {"num_alloc_retries": self.retries, "num_ooms": 0}

    def current_stream(self, device):
        event = SimpleNamespace(query=bool, synchronize=lambda: self.waited_for.append(device))
        return SimpleNamespace(record_event=lambda: event)


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.cuda", Cuda())
    monkeypatch.setattr(_gpu, "_used_devices", set())
    return sys.modules["torch.cuda"]


def test_retries_are_booked_to_the_model_stage_that_met_them(recording, cuda):
    with request("rank"):
        with stage("parse"), stage("embed", kind="compute"):
            pass
        with batch("forward", [enqueue()]):
            cuda.retries += 2
    retries = {s.name: s.attributes.get("gpu.memory.alloc_retries") for s in recording.spans()}
    assert retries == {"rank": 2, "parse": None, "embed": 0, "queue": None, "forward": 2}
    assert recording.one("forward").attributes["gpu.memory.fragmentation"] == 0.25
    assert cuda.waited_for == []


def test_a_stage_waits_only_for_devices_in_use(recording, cuda):
    @request("rank")
    @stage("forward", wait_for_gpu=True)
    async def rank():
        pass

    with request("rank"), stage("forward", wait_for_gpu=True):
        pass
    asyncio.run(rank())
    assert cuda.waited_for == [1, 1]


@pytest.mark.parametrize("state", [{"is_started": False}, {"is_capturing": True}])
def test_no_wait_before_cuda_starts_or_while_a_graph_is_captured(recording, cuda, state):
    vars(cuda).update(state)
    with request("rank"), stage("forward", wait_for_gpu=True):
        pass
    assert cuda.waited_for == []
