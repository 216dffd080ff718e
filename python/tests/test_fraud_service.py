"""Real faults in the fraud example, as `tailsight analyze` and `check` see them.

Needs the `tailsight` binary ($TAILSIGHT, or target/debug/tailsight) and Redis ($REDIS_SERVER).
"""

import contextlib
import json

import fraud
import httpx
import pytest
from fraud import analyze, causes


def both_views(folder):
    """As the callers saw it, joined to the spans, and from the spans alone."""
    return [analyze(folder), analyze(folder / "spans")]


@contextlib.contextmanager
def under_the_sdk(recording, *switches, without=""):
    """The service under OpenTelemetry's own launcher, exporting to `tailsight record`."""
    with fraud.recorder(recording) as environment:
        environment["OTEL_SERVICE_NAME"] = "fraud"
        environment["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = without
        launcher = fraud.STOCK_LAUNCHER
        with fraud.service(*switches, launcher=launcher, environment=environment) as url:
            yield url


def test_a_large_heap_is_a_global_pause(tmp_path):
    fraud.run(tmp_path, "--large-heap", rate=70, requests=600)
    for group in both_views(tmp_path):
        assert causes(group)[0] == "global_pause"
        assert "garbage collection" in group["findings"][0]["summary"]


def test_a_small_pool_is_a_pool_wait(tmp_path):
    fraud.run(tmp_path, "--pool-size", 2, "--store-latency-ms", 40, rate=40, requests=250)
    for group in both_views(tmp_path):
        assert causes(group)[0] == "pool_wait"
        assert "ceiling of 2" in group["findings"][0]["summary"]


def test_flaky_rules_are_a_retry(tmp_path):
    fraud.run(tmp_path, "--flaky-rules", rate=70, requests=400)
    for group in both_views(tmp_path):
        assert causes(group)[0] == "retry"
        assert "repeated rules" in group["findings"][0]["summary"]


def test_a_read_for_each_key_is_serial_calls_and_gives_the_same_score(tmp_path):
    with fraud.service("--traces", tmp_path / "spans", "--reads", "per-key") as url:
        fraud.load(url, tmp_path / "client", rate=20, requests=100)
        per_key = httpx.post(url, json=fraud.PAYMENT, trust_env=False).json()
    with fraud.service() as url:
        assert httpx.post(url, json=fraud.PAYMENT, trust_env=False).json() == per_key
        other = httpx.post(url, json={"card": 8, "amount": 9000}, trust_env=False).json()
    assert other["score"] != per_key["score"] and other["blocked"] and not per_key["blocked"]
    group = analyze(tmp_path / "spans", "--slo", "30ms")
    assert causes(group, "typical")[0] == "serial_calls"
    assert "redis GET about 40 times" in json.dumps(group["findings"])


def test_stock_instrumentation_shows_the_serial_reads_and_the_retries(tmp_path):
    with under_the_sdk(tmp_path / "spans", "--reads", "per-key", "--flaky-rules") as url:
        fraud.load(url, tmp_path / "client", rate=15, requests=150)
    group = analyze(tmp_path / "spans", "--slo", "30ms")
    assert not {"features", "model"} & {stage["name"] for stage in group["stages"]}
    assert causes(group, "typical")[0] == "serial_calls"
    assert "retry" in causes(group)


def test_timeouts_hide_a_degraded_store_from_p99_but_not_from_the_budget(tmp_path):
    fraud.run(tmp_path, "--degraded-store", "--timeouts", rate=50, requests=300)
    budget = fraud.EXAMPLE / "budget.toml"
    [group] = fraud.tailsight("check", "--budget", budget, tmp_path, status=1)["groups"]
    limits = {limit["rule"]: limit for limit in group["limits"]}
    outcomes = {rule: limit["outcome"] for rule, limit in limits.items()}
    assert outcomes == {"latency": "passed", "error_rate": "passed", "fallback_rate": "failed"}
    assert limits["fallback_rate"]["measured"] > 0.1
    assert "pool_wait" not in causes(analyze(tmp_path))


def test_one_ordinary_request_in_twenty_gives_the_same_answer(tmp_path):
    """The SDK exports every request, and our sampler thins out a copy of the very same spans."""
    switches = ["--flaky-rules", "--traces", tmp_path / "sample", "--keep-one-in", 20]
    with under_the_sdk(tmp_path / "all", *switches, without="aiohttp-client,fastapi,redis") as url:
        fraud.load(url, tmp_path / "client", rate=70, requests=2500)
    whole, sample = analyze(tmp_path / "all"), analyze(tmp_path / "sample")
    assert whole["requests"] == 2500 and sample["requests"] < 500
    for percentile in ("p50", "p99"):
        expected = pytest.approx(whole["latency_ms"][percentile], rel=0.05)
        assert sample["latency_ms"][percentile] == expected
    assert sample["stages"][0]["id"] == whole["stages"][0]["id"]
