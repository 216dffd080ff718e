"""What the service depends on, in processes of their own: Redis, the way to it, and the rules."""

import asyncio
import contextlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from switches import Switches

RULES_SECONDS = 0.002
RULES_FAILURE_RATE = 0.04
BLOCKED_ABOVE = 5000


@dataclass(frozen=True)
class Ports:
    store: int
    rules: int


@contextlib.contextmanager
def running_backends(switches: Switches) -> Iterator[Ports]:
    """They end when their standard input closes, so even a killed service leaves none behind."""
    command = [sys.executable, __file__, json.dumps(asdict(switches))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        ports = process.stdout.readline() if process.stdout else b""
        if not ports:
            sys.exit(1)
        yield Ports(**json.loads(ports))


async def serve_rules(
    is_flaky: bool,
    chance: random.Random,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Answers `GET /rules?amount=N` with whether the payment is blocked."""
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
        while True:
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1]
            await asyncio.sleep(RULES_SECONDS)
            has_failed = is_flaky and chance.random() < RULES_FAILURE_RATE
            status = b"503 Service Unavailable" if has_failed else b"200 OK"
            body = b"true" if float(target.partition(b"=")[2]) > BLOCKED_ABOVE else b"false"
            writer.write(b"HTTP/1.1 %b\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body))


async def relay_to_store(
    path: Path, latency: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Stands for the network: on one machine a round trip would cost next to nothing."""

    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
        with contextlib.closing(sink), contextlib.suppress(ConnectionError):
            while data := await source.read(65_536):
                await asyncio.sleep(delay)
                sink.write(data)
                await sink.drain()

    from_store, to_store = await asyncio.open_unix_connection(path)
    await asyncio.gather(copy(reader, to_store, latency), copy(from_store, writer, 0))


async def degrade_store(path: Path) -> None:
    """Redis holds all its clients, as it does behind a slow command or a failover."""
    reader, writer = await asyncio.open_unix_connection(path)
    while True:
        await asyncio.sleep(1)
        writer.write(b"CLIENT PAUSE 300\r\n")
        await reader.readline()


@contextlib.contextmanager
def running_redis(path: Path) -> Iterator[subprocess.Popen[bytes]]:
    program = shutil.which(os.environ.get("REDIS_SERVER", "redis-server"))
    if program is None:
        sys.exit("redis-server was not found: install Redis, or give its path in REDIS_SERVER")
    flags = ["--port", "0", "--unixsocket", str(path), "--save", "", "--hz", "100"]
    with subprocess.Popen([program, *flags], stdout=subprocess.DEVNULL) as redis:
        try:
            yield redis
        finally:
            redis.terminate()


async def serve(switches: Switches, path: Path, redis: subprocess.Popen[bytes]) -> None:
    while not path.exists():
        if redis.poll() is not None:
            sys.exit(f"redis-server ended with status {redis.returncode}")
        await asyncio.sleep(0.01)
    relay = partial(relay_to_store, path, switches.store_latency_ms / 1000)
    rules = partial(serve_rules, switches.flaky_rules, random.Random(1))
    servers = [await asyncio.start_server(one, "127.0.0.1", 0) for one in (relay, rules)]
    ports = Ports(*(server.sockets[0].getsockname()[1] for server in servers))
    print(json.dumps(asdict(ports)), flush=True)
    degrading = asyncio.create_task(degrade_store(path)) if switches.degraded_store else None
    await asyncio.to_thread(sys.stdin.read)
    if degrading:
        degrading.cancel()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        socket_path = Path(folder, "redis")
        with running_redis(socket_path) as server:
            asyncio.run(serve(Switches(**json.loads(sys.argv[1])), socket_path, server))
