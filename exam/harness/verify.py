"""Checks a case's answer against the services' own log. Tailsight's analysis has no part in it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from cases import Case
from otlp import Json

Interval = tuple[float, float]
LEAST_SLOWEST = 8
LEAST_EXPLAINED = 0.75
# A healthy p99 is between these multiples of p50, and a faulty one above both.
HEALTHY_RATIOS = (2, 3)


@dataclass(frozen=True)
class Verdict:
    is_accepted: bool
    text: str


def verify(case: Case, spans: Iterable[Json], log_lines: Iterable[str]) -> Verdict:
    requests = {
        span["traceId"]: (int(span["startTimeUnixNano"]) / 1e9, int(span["endTimeUnixNano"]) / 1e9)
        for span in spans
        if "parentSpanId" not in span and span["name"].endswith(case.route)
    }
    if len(requests) < 100:
        return Verdict(False, f"Only {len(requests)} requests were traced.")
    latency = {request: end - start for request, (start, end) in requests.items()}
    ranked = sorted(latency, key=latency.__getitem__)
    p50, p99 = median(latency.values()), latency[ranked[math.ceil(0.99 * len(ranked)) - 1]]
    slowest = ranked[-max(LEAST_SLOWEST, math.ceil(len(ranked) / 100)) :]

    log: defaultdict[tuple[str, str], list[Interval]] = defaultdict(list)
    for entry in map(json.loads, log_lines):
        log[entry["mechanism"], entry["request"]].append((entry["start"], entry["end"]))
    explained = set(slowest)
    for mechanism in case.mechanisms:
        spent = {
            request: overlap(log[mechanism, request] + log[mechanism, "*"], interval)
            for request, interval in requests.items()
        }
        usual = median(spent.values())
        explained &= {one for one in slowest if spent[one] - usual >= (latency[one] - p50) / 2}

    low, high = HEALTHY_RATIOS
    is_in_range = low <= p99 / p50 <= high if case.is_healthy else p99 / p50 > high
    # One stall by accident is enough to make a service not healthy.
    least_explained = len(slowest) * (1 if case.is_healthy else LEAST_EXPLAINED)
    return Verdict(
        is_in_range and len(explained) >= least_explained,
        f"Own log: in {len(explained)} of the slowest {len(slowest)} of {len(ranked)} traced "
        f"requests, '{' with '.join(case.mechanisms)}' covers at least half of the time over the "
        f"median. p50 {p50 * 1000:.0f} ms, p99 {p99 * 1000:.0f} ms ({p99 / p50:.1f}x).",
    )


def overlap(intervals: list[Interval], window: Interval) -> float:
    """How much of the window lies in at least one of the intervals."""
    total, (reached, limit) = 0.0, window
    for start, end in sorted(intervals):
        start, end = max(start, reached), min(end, limit)
        if end > start:
            total, reached = total + end - start, end
    return total
