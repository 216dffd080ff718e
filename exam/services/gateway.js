// A gateway with some endpoints of its own: Express, with pg and Node's HTTP client.

const fs = require("node:fs");
const http = require("node:http");
const zlib = require("node:zlib");
const { trace } = require("@opentelemetry/api");
const express = require("express");
const pg = require("pg");

const setting = (name, fallback) => Number(process.env[name] ?? fallback);
const now = () => Date.now() / 1000;
const traceId = () => trace.getActiveSpan().spanContext().traceId;
const logFile = fs.openSync(process.env.EXAM_LOG, "a");
const upstreams = process.env.UPSTREAM_URLS.split(" ");
const agent = new http.Agent({ keepAlive: true, maxSockets: setting("HTTP_POOL", 100) });
const database = new pg.Pool({
  connectionString: process.env.DATABASE_URL,
  max: setting("PG_POOL", 10),
  idleTimeoutMillis: setting("PG_IDLE_MS", 60_000),
});
const orders = Array.from({ length: setting("ORDERS", 0) }, (_, id) => [id, Math.random()]);
const opened = new WeakSet();
let turn = 0;

// The same entries as common.py writes.
function log(mechanism, start, request = traceId()) {
  fs.writeSync(logFile, JSON.stringify({ mechanism, request, start, end: now() }) + "\n");
}

function span(name, work) {
  return trace.getTracer("app").startActiveSpan(name, (active) => {
    work();
    active.end();
  });
}

function post(url, body = {}) {
  const [start, request] = [now(), traceId()];
  const options = { method: "POST", agent, headers: { "content-type": "application/json" } };
  return new Promise((resolve) => {
    http
      .request(url, options, (reply) => reply.resume().on("end", () => resolve(reply.statusCode)))
      .on("socket", () => log("http pool", start, request))
      .on("error", () => resolve(502))
      .end(JSON.stringify(body));
  });
}

async function withConnection(work) {
  const start = now();
  const connection = await database.connect();
  log(opened.has(connection) ? "pg pool" : "pg connect", start);
  opened.add(connection);
  await work(connection).finally(() => connection.release());
}

const findUser = (connection, request) =>
  connection.query("SELECT name FROM users WHERE id = $1", [request.body.user]);

const app = express().use(express.json());

app.post("/api/decide", async (request, response) => {
  response.sendStatus(await post(upstreams[turn++ % upstreams.length], request.body));
});

app.post("/api/screen", async (request, response) => {
  await withConnection((connection) => findUser(connection, request));
  span("norm_txt", () => zlib.deflateSync(JSON.stringify(request.headers)));
  response.sendStatus(await post(`${process.env.VENDOR_URL}/v1/toxicity`));
});

app.post("/api/charge", async (request, response) => {
  await withConnection(async (connection) => {
    await connection.query("BEGIN");
    await findUser(connection, request);
    await post(`${process.env.VENDOR_URL}/v1/authorise`);
    await connection.query("COMMIT");
  });
  response.sendStatus(200);
});

app.post("/api/features", async (request, response) => {
  await withConnection((connection) => findUser(connection, request));
  response.sendStatus(200);
});

app.post("/admin/export", (_request, response) => {
  const start = now();
  zlib.gzipSync(JSON.stringify(orders));
  log("event loop", start, "*");
  response.sendStatus(200);
});

app.listen(setting("PORT"), "127.0.0.1");
