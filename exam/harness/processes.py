"""Starts the servers of a case on loopback, and stops them."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cases import Case

EXAM = Path(__file__).resolve().parent.parent
TOOLS = EXAM.parent / "target/exam-tools"
BINS = [TOOLS / "python/bin", TOOLS / "servers/bin", os.environ["PATH"]]
# Nothing else is inherited, so that no proxy or exporter of the user's applies.
BASE_ENV = {"PATH": os.pathsep.join(map(str, BINS)), "PYTHONDONTWRITEBYTECODE": "1"}
START_TIMEOUT_S = 60
COMMANDS = {
    "gateway": "node --require @opentelemetry/auto-instrumentations-node/register gateway.js",
    "scorer": "opentelemetry-instrument gunicorn scorer:app --threads 32 --no-control-socket"
    " --bind 127.0.0.1:{port}",
    "assistant": "opentelemetry-instrument uvicorn assistant:app --host 127.0.0.1 --port {port}",
    "search": "opentelemetry-instrument python search.py",
    "vendor": "python vendor.py",
    "traced-vendor": "opentelemetry-instrument python vendor.py",
}
TELEMETRY = {
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    "OTEL_METRICS_EXPORTER": "none",
    "OTEL_LOGS_EXPORTER": "none",
    # Encoding the default five seconds of spans at once would be a fault of its own.
    "OTEL_BSP_SCHEDULE_DELAY": "200",
    # By default Node also asks the metadata addresses of the clouds.
    "OTEL_NODE_RESOURCE_DETECTORS": "env,host,os,process,serviceinstance",
}
SCHEMA = """
CREATE TABLE users AS SELECT id, md5(id::text) AS name FROM generate_series(0, 999) id;
CREATE TABLE payments AS SELECT random() AS amount,
    CASE WHEN id < 1400 THEN 'shop' || id % 7 ELSE 'globex' END AS tenant
    FROM generate_series(0, 700000) id;
CREATE INDEX ON users (id);
CREATE INDEX ON payments (tenant);
"""


@dataclass(frozen=True)
class Deployment:
    case: Case
    folder: Path
    urls: list[str]
    """Of the case's services, in their order."""
    pids: list[int]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: Sequence[str], folder: Path, **options: Any) -> Iterator[int]:
    """Yields the id of a process, whose output goes to the folder's `output`."""
    options = {"env": BASE_ENV, "cwd": folder, **options}
    with (folder / "output").open("a") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, process_group=0, **options)
    try:
        yield child.pid
    finally:
        child.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            child.wait(5)
        if child.returncode is None:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def are_listening(*ports: int) -> bool:
    try:
        for port in ports:
            socket.create_connection(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def wait_until(is_ready: Callable[[], bool], folder: Path) -> None:
    for _ in range(START_TIMEOUT_S * 10):
        if is_ready():
            return
        time.sleep(0.1)
    raise SystemExit(f"a server did not start:\n{(folder / 'output').read_text()}")


@contextmanager
def postgres() -> Iterator[str]:
    """Yields the URL of a new database."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, port, password = Path(scratch), free_port(), os.urandom(8).hex()
        (folder / "password").write_text(password)
        options: dict[str, Any] = {"env": BASE_ENV, "cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = options["user"] = 65534
            os.chown(folder, nobody, -1)
        initdb = "initdb data --no-sync -U exam --auth scram-sha-256 --pwfile password"
        subprocess.run(initdb.split(), check=True, stdout=subprocess.DEVNULL, **options)
        server = f"postgres -D data -h 127.0.0.1 -p {port} -k {folder} -F -c autovacuum=off"
        server += " -c max_parallel_workers_per_gather=0"
        with running(server.split(), folder, **options):
            url = f"postgresql://exam:{password}@127.0.0.1:{port}/postgres"
            wait_until(
                lambda: not subprocess.call(["pg_isready", "-qd", url], env=BASE_ENV), folder
            )
            psql = ["psql", url, "-qc", SCHEMA, "-c", "VACUUM ANALYZE"]
            subprocess.run(psql, env=BASE_ENV, check=True)
            yield url


@contextmanager
def deployed(case: Case, binary: Path, database_url: str, folder: Path) -> Iterator[Deployment]:
    """Runs a case's servers. Afterwards the folder holds `recording` and the services' `log`."""
    with ExitStack() as stack:
        otlp, redis = free_port(), free_port()
        recorder = [str(binary), "record", "--out", "recording", "--listen", f"127.0.0.1:{otlp}"]
        stack.enter_context(running(recorder, folder))
        server = f"redis-server --bind 127.0.0.1 --port {redis} --enable-debug-command local"
        stack.enter_context(running([*server.split(), "--save", ""], folder))
        wait_until(lambda: are_listening(otlp, redis), folder)

        names = [*case.services, case.vendor]
        ports = [free_port() for _ in names]
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        env: Mapping[str, object] = {
            **BASE_ENV,
            **TELEMETRY,
            **case.settings,
            "HOME": folder,
            "NODE_PATH": TOOLS / "node/node_modules",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{otlp}",
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": case.sampled,
            "EXAM_LOG": folder / "log",
            "DATABASE_URL": database_url,
            "REDIS_URL": f"redis://127.0.0.1:{redis}",
            "VENDOR_URL": urls[-1],
            "UPSTREAM_URLS": " ".join(url + case.upstream_route for url in urls[1:-1]),
        }
        pids = []
        for replica, (name, port) in enumerate(zip(names, ports, strict=True)):
            own = {**env, "OTEL_SERVICE_NAME": name, "PORT": port, "REPLICA": replica}
            command = COMMANDS[name].format(port=port).split()
            options = {"env": {key: str(own[key]) for key in own}, "cwd": EXAM / "services"}
            pids.append(stack.enter_context(running(command, folder, **options)))
        wait_until(lambda: are_listening(*ports), folder)
        yield Deployment(case, folder, urls[:-1], pids[:-1])
