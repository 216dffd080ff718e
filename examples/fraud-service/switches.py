"""The command line."""

import argparse
from dataclasses import dataclass


@dataclass(frozen=True)
class Switches:
    port: int
    traces: str | None
    keep_one_in: int
    reads: str
    timeouts: bool
    store_latency_ms: float
    large_heap: bool
    pool_size: int
    flaky_rules: bool
    degraded_store: bool


def parse() -> Switches:
    parser = argparse.ArgumentParser(prog="run", description="Scores card payments for fraud.")
    add = parser.add_argument
    add("--port", type=int, default=8000, help="on loopback; 0 picks a free one")
    add("--traces", metavar="FILE_OR_URL", help="where spans go; without it, none are made")
    add("--keep-one-in", type=int, default=1, metavar="N", help="thins out the ordinary requests")
    add("--reads", choices=["batched", "per-key"], default="batched", help="one MGET, or 40 GETs")
    add("--timeouts", action="store_true", help="score with defaults if the store is late")
    add("--store-latency-ms", type=float, default=1, metavar="MS", help="added to each round trip")
    add = parser.add_argument_group("faults").add_argument
    add("--large-heap", action="store_true", help="keep a million objects of card history")
    add("--pool-size", type=int, default=32, metavar="N", help="connections to Redis")
    add("--flaky-rules", action="store_true", help="4%% of calls to the rules service fail")
    add("--degraded-store", action="store_true", help="Redis stops for 300 ms of every second")
    switches = Switches(**vars(parser.parse_args()))
    if min(switches.pool_size, switches.keep_one_in) < 1:
        parser.error("--pool-size and --keep-one-in must be 1 or more")
    return switches
