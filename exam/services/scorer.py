"""A risk scorer: Flask under gunicorn's threads, with Redis, PostgreSQL and requests."""

import json
import os
import random
import threading
import time
import tracemalloc
from pathlib import Path

import redis
import requests
from common import EVERYONE, VENDOR, compute, interpret, log, logged, native, setting, span
from flask import Flask, g, request
from opentelemetry import trace
from psycopg2.pool import ThreadedConnectionPool


class RedisPool(redis.BlockingConnectionPool):
    def get_connection(self, *args, **options):
        with logged("redis pool"):
            return super().get_connection(*args, **options)


boot_start = time.time()
app = Flask(__name__)
cache = redis.Redis.from_pool(
    RedisPool.from_url(os.environ["REDIS_URL"], max_connections=setting("REDIS_POOL", 32))
)
database = ThreadedConnectionPool(4, 32, os.environ["DATABASE_URL"])
vendor = requests.Session()
ledger = json.dumps([random.random() for _ in range(setting("LEDGER_ROWS"))])
is_model_loaded, model_lock = False, threading.Lock()
compute(setting("BOOT_MS"))
if setting("DEBUG_REPLICA", "") == os.environ["REPLICA"]:
    tracemalloc.start()
boot_end = time.time()


def query(sql, *values):
    connection = database.getconn()
    connection.autocommit = True
    try:
        with connection.cursor() as cursor:
            cursor.execute(sql, values)
            return cursor.fetchone()
    finally:
        database.putconn(connection)


def run_queue_s():
    """How long this thread has waited for a core, by the kernel's count."""
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9


@app.before_request
def begin():
    g.start, g.run_queue_s = time.time(), run_queue_s()


@app.teardown_request
def end(_error):
    log("boot", boot_start, boot_end)
    log("run queue", time.time() - (run_queue_s() - g.run_queue_s))
    if tracemalloc.is_tracing():
        log("debug replica", g.start)


@app.post("/v3/score")
def score():
    cache.hgetall(f"card:{request.json['user']}")
    query("SELECT name FROM users WHERE id = %s", request.json["user"])
    vendor.post(f"{VENDOR}/v1/bureau")
    with span("trees_go"):
        return {"score": interpret(setting("MODEL_MS", 2))}


@app.post("/v3/classify")
def classify():
    with span("prep2"):
        native(random.uniform(2.5, 3.5))
    cache.get("thresholds")
    with span("xgb_fwd"):
        native(random.uniform(7, 9))
    return {}


@app.post("/v3/reserve")
def reserve():
    with cache.pipeline() as transaction:
        transaction.watch(f"quota:{request.json['id']}")
        vendor.post(f"{VENDOR}/v1/bureau")
        transaction.multi()
        transaction.incr(f"quota:{request.json['id']}").execute()
    with span("trees_go"):
        return {"score": interpret(2)}


@app.post("/v3/profile")
def profile():
    user = request.json["id"] if random.random() < 0.04 else "regular"
    if cache.get(f"profile:{user}") is None:
        with logged("cache miss"):
            (mean,) = query("SELECT avg(amount) FROM payments WHERE tenant = 'globex'")
            cache.set(f"profile:{user}", mean, ex=600)
    with span("trees_go"):
        return {"score": interpret(5)}


@app.post("/v3/exposure")
def exposure():
    tenant = "globex" if random.random() < 0.04 else f"shop{random.randrange(7)}"
    trace.get_current_span().set_attribute("acct", tenant)
    with logged(f"query for {tenant}"):
        query("SELECT avg(amount) FROM payments WHERE tenant = %s", tenant)
    with span("trees_go"):
        return {"score": interpret(5)}


@app.post("/v3/translate")
def translate():
    global is_model_loaded
    with logged("model load"), model_lock:
        if not is_model_loaded:
            with span("materialise"):
                compute(1200)
                is_model_loaded = True
    with span("nmt_step"):
        compute(8)
    return {}


@app.post("/admin/reconcile")
def reconcile():
    # The JSON parser keeps the GIL until it is done.
    with span("slurp"), logged("gil", EVERYONE):
        return {"rows": len(json.loads(ledger))}
