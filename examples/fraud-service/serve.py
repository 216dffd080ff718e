"""Starts Redis, the rules service and the fraud service, and stops them together."""

import gc
import signal
import socket
import sys

import uvicorn

import tailsight
from backends import running_backends
from service import create_app
from switches import parse


def main() -> None:
    switches = parse()
    # Uvicorn raises the signal again once it has stopped. Exiting lets the backends be stopped too.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    if switches.traces:
        tailsight.configure(service="fraud", to=switches.traces, keep_one_in=switches.keep_one_in)
    # With the protocol named, asyncio turns Nagle's algorithm off on the connections.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(("127.0.0.1", switches.port))
    except OSError as error:
        sys.exit(f"cannot listen on port {switches.port} ({error.strerror}): try --port 0")
    with listener, running_backends(switches) as ports:
        app = create_app(switches, ports)
        if not switches.large_heap:
            # The cure for long collections: what is alive now is never scanned again.
            gc.freeze()
        listener.listen(2048)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/score", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
