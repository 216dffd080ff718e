"""A service with so many workers that sleep. Usage: PORT WORKERS MODE FOLDER.

It notes its own process and a child's in FOLDER, so that a test can see that both have ended.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

port, workers, mode, folder = sys.argv[1:]
child = subprocess.Popen(["sleep", "300"])
for pid in (os.getpid(), child.pid):
    (Path(folder) / f"pid-{pid}").touch()
if mode == "crash":
    sys.exit("out of memory")
if mode == "hang":
    time.sleep(300)
SECONDS = {"sloppy": 0.005, "flaky": 0.005, "brisk": 0.015}
# These hold no worker. They set the modes further apart than a noisy machine's pauses.
DELAYS = {"sluggish": 0.3, "brisk": 0.05}
served = itertools.count()
places = threading.Semaphore(int(workers))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"]))
        with places:
            time.sleep(SECONDS.get(mode, 0.04))
        time.sleep(DELAYS.get(mode, 0))
        nth = next(served)
        if mode == "freeze" and nth > 20:
            time.sleep(300)
        body = json.dumps({"label": 0 if mode == "sloppy" else len(text)}).encode()
        self.send_response(500 if mode == "flaky" and nth % 8 == 7 else 200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer.request_queue_size = 512
ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
