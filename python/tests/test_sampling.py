import contextlib
import random
import time

import pytest
from otlp_files import read_spans

import tailsight
from tailsight._sampling import Sampler


def percentile(weighted, share):
    rank = share * sum(weight for _, weight in weighted)
    for latency, weight in sorted(weighted):
        rank -= weight
        if rank <= 0:
            return latency


SERVICES = {
    "wide": lambda chance, _: chance.lognormvariate(16, 0.7),
    "narrow": lambda chance, _: chance.gauss(1e7, 1e5),
    "rare misses": lambda chance, _: chance.gauss(9e7 if chance.random() < 0.02 else 1e7, 1e6),
    "in step with the sampler": lambda chance, nth: chance.gauss(1e7 + nth % 20 * 1e6, 1e5),
    "slowing down": lambda chance, nth: chance.lognormvariate(16 + nth / 5000, 0.3),
}


@pytest.mark.parametrize("service", SERVICES)
@pytest.mark.parametrize("seed", range(5))
def test_weights_keep_the_percentiles_true(service, seed):
    chance, sampler = random.Random(seed), Sampler(20, None)
    tailsight._spans.ids.seed(seed)
    latencies = [int(SERVICES[service](chance, nth)) for nth in range(10_000)]
    weighted = [(latency, sampler.weight("rank", latency, False)) for latency in latencies]
    kept = [pair for pair in weighted if pair[1]]
    assert len(kept) < 0.13 * len(latencies)
    assert sum(weight for _, weight in kept) == pytest.approx(len(latencies), rel=0.03)
    for share in (0.5, 0.99):
        whole = percentile([(latency, 1) for latency in latencies], share)
        assert percentile(kept, share) == pytest.approx(whole, rel=0.05)


def test_a_fast_endpoint_keeps_its_own_tail_beside_a_slow_one():
    sampler = Sampler(100, None)
    for _ in range(500):
        sampler.weight("slow", 10**9, False)
        sampler.weight("fast", 10**6, False)
    assert sampler.weight("fast", 10**7, False) == 1
    assert sampler.weight("slow", 10**9, False) in (0, 100)


def test_a_threshold_adds_to_the_slowest_share():
    sampler = Sampler(100, 10**9)
    for _ in range(500):
        sampler.weight("rank", 10**6, False)
    assert sampler.weight("rank", 10**8, False) == 1
    assert {sampler.weight("rank", 10**9, False) for _ in range(500)} == {1}


def test_refusals_are_all_kept(tmp_path):
    path = tmp_path / "traces.jsonl"
    tailsight.configure(to=path, keep_one_in=10)
    for status in [408, 429] * 200:
        with tailsight.request("rank"):
            tailsight.tag({"http.response.status_code": status})
    tailsight.shutdown()
    assert [s.attributes["sampleRate"] for s in read_spans(path) if s.name == "rank"] == [1] * 400


def test_slow_and_failed_requests_are_kept_whole_and_the_rest_thinned(tmp_path):
    path = tmp_path / "traces.jsonl"
    tailsight.configure(to=path, keep_one_in=10, keep_slower_than=0.2)
    for outcome in ["ordinary"] * 1000 + ["slow", "failed"]:
        with contextlib.suppress(OSError), tailsight.request("rank"), tailsight.stage("forward"):
            tailsight.tag(outcome=outcome)
            if outcome == "slow":
                time.sleep(0.2)
            if outcome == "failed":
                raise OSError
    tailsight.shutdown()
    spans = read_spans(path)
    roots = [span for span in spans if span.name == "rank"]
    weights = [(span.attributes["outcome"], span.attributes["sampleRate"]) for span in roots]
    assert weights[-2:] == [("slow", 1), ("failed", 1)]
    assert 60 < weights.count(("ordinary", 10)) < 140
    assert [span.parent for span in spans if span.name == "forward"] == [span.id for span in roots]
