"""Sends a case's requests, and does to its processes what the case asks for."""

import asyncio
import json
import os
import random
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp
from cases import Case
from processes import Deployment, running

DURATION_S = 35
RUSH_EVERY_S, RUSH_S, RUSH_FACTOR = 11, 1.2, 3
# The services follow their caller's decision not to sample, so a warm-up leaves no spans.
UNSAMPLED = {"traceparent": f"00-{'1' * 32}-{'1' * 16}-00"}


def arrivals(case: Case) -> Iterator[float]:
    """A Poisson process, whose rate is higher during a rush."""
    at = 0.0
    while at < DURATION_S:
        yield at
        is_rush = case.has_rushes and at % RUSH_EVERY_S > RUSH_EVERY_S - RUSH_S
        at += random.expovariate(case.rate * (RUSH_FACTOR if is_rush else 1))


async def post(session: aiohttp.ClientSession, url: str) -> int:
    body = {"id": random.getrandbits(32), "user": random.randrange(1000)}
    async with session.post(url, json=body) as reply:
        await reply.read()
        return reply.status


async def warm_up(deployment: Deployment) -> None:
    case = deployment.case
    url = deployment.urls[0] + (case.warm_up_route or case.route)
    async with aiohttp.ClientSession(headers=UNSAMPLED) as session:
        for _ in range(8):
            statuses = await asyncio.gather(*(post(session, url) for _ in range(6)))
    if set(statuses) != {200}:
        output = (deployment.folder / "output").read_text()
        raise SystemExit(f"{case.name} answers {statuses}:\n{output}")


async def drive(deployment: Deployment) -> None:
    case = deployment.case
    pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    timeout = aiohttp.ClientTimeout(total=30)
    session = aiohttp.ClientSession(connector=pool, timeout=timeout)
    async with session, asyncio.TaskGroup() as tasks:
        start = time.monotonic()
        tasks.create_task(disturb(deployment, session, start + DURATION_S))
        for at in arrivals(case):
            await asyncio.sleep(start + at - time.monotonic())
            tasks.create_task(post(session, deployment.urls[0] + case.route))
    await asyncio.sleep(1)  # For the last spans to be exported.


async def disturb(deployment: Deployment, session: aiohttp.ClientSession, until: float) -> None:
    """Acts on the last of the case's services, at uneven intervals."""
    case, pid = deployment.case, deployment.pids[-1]
    while case.event and time.monotonic() + 1.4 * case.every_s < until:
        await asyncio.sleep(case.every_s * random.uniform(0.7, 1.3))
        match case.event:
            case "stop":
                with logged("stopped", deployment.folder):
                    os.kill(pid, signal.SIGSTOP)
                    try:
                        await asyncio.sleep(random.uniform(0.25, 0.5))
                    finally:
                        os.kill(pid, signal.SIGCONT)
            case "kill worker":
                os.kill(worker_of(pid), signal.SIGKILL)
            case "neighbours":
                await crowd(worker_of(pid), deployment.folder)
            case route:
                await post(session, deployment.urls[-1] + route)


def worker_of(gunicorn: int) -> int:
    return int(Path(f"/proc/{gunicorn}/task/{gunicorn}/children").read_text())


async def crowd(pid: int, folder: Path) -> None:
    """Confines a process to one core, and shares that with busy processes for a while."""
    core = {min(os.sched_getaffinity(0))}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), core)
    with logged("neighbours", folder), ExitStack() as stack:
        for _ in range(4):
            busy = running([sys.executable, "-Sc", "while True: pass"], folder)
            os.sched_setaffinity(stack.enter_context(busy), core)
        await asyncio.sleep(1.5)


@contextmanager
def logged(mechanism: str, folder: Path) -> Iterator[None]:
    """Adds to the services' log what they cannot see for themselves."""
    start = time.time()
    yield
    entry = {"mechanism": mechanism, "request": "*", "start": start, "end": time.time()}
    with (folder / "log").open("a") as log:
        log.write(json.dumps(entry) + "\n")
