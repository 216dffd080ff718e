"""What the Python services share: settings, CPU work, and the log that answers are checked by."""

import gc
import hashlib
import json
import os
import random
import time
from contextlib import contextmanager

from opentelemetry import trace

VENDOR = os.environ["VENDOR_URL"]
EVERYONE = "*"
span = trace.get_tracer("app").start_as_current_span
_log = os.open(os.environ["EXAM_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
# A full collection of the libraries' objects would be a pause that no case planned.
gc.freeze()


def setting(name, default=0):
    return type(default)(os.environ.get(name, default))


def log(mechanism, start, end=None, request=None):
    """Notes that a request, by default the current one, spent this interval in a mechanism."""
    request = request or f"{trace.get_current_span().get_span_context().trace_id:032x}"
    entry = {"mechanism": mechanism, "request": request, "start": start, "end": end or time.time()}
    os.write(_log, json.dumps(entry).encode() + b"\n")


@contextmanager
def logged(mechanism, request=None):
    start = time.time()
    yield
    log(mechanism, start, request=request)


def interpret(ms):
    """A fixed amount of Python, which takes about `ms` on an idle core."""
    return sum(i * 0.5 for i in range(int(ms * 16_000 * random.lognormvariate(0, 0.1))))


def native(ms):
    """The same in native code, which releases the GIL as a model's runtime does."""
    hashlib.pbkdf2_hmac("sha256", b"input", b"weights", int(ms * 4000))


def compute(ms):
    """Native work by CPU time, so that a queue's load does not depend on the machine."""
    until = time.thread_time() + ms / 1000 * random.lognormvariate(0, 0.1)
    while time.thread_time() < until:
        native(0.5)
