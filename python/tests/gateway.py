"""A gateway with no spans of its own, which streams from the replica of the request's tenant.

Usage: gateway.py REPLICA_URL... It prints its own URL.
"""

import contextlib
import socket
import sys

import aiohttp
import fastapi
import uvicorn
from fastapi.responses import StreamingResponse
from opentelemetry import trace

REPLICAS = sys.argv[1:]


@contextlib.asynccontextmanager
async def lifespan(app):
    # llama.cpp closes a connection after a stream, without saying so.
    connector = aiohttp.TCPConnector(force_close=True)
    async with aiohttp.ClientSession(connector=connector) as app.state.session:
        yield
    # uvicorn ends by its signal, before the SDK's own last export.
    trace.get_tracer_provider().shutdown()


app = fastapi.FastAPI(lifespan=lifespan)


@app.post("/chat")
async def chat(request: fastapi.Request):
    body = await request.json()
    replica = REPLICAS[body.pop("tenant") % len(REPLICAS)]
    reply = await app.state.session.post(f"{replica}/v1/completions", json=body)

    async def chunks():
        async with reply:
            async for chunk in reply.content.iter_any():
                yield chunk

    return StreamingResponse(chunks(), media_type="text/event-stream")


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/chat", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
