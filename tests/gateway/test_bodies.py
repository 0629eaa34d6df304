"""A body counts as load for as long as its request runs."""

import asyncio

import httpx
from fastapi import FastAPI

from gateway.http.bodies import ReadBody
from gateway.http.limits import Load


def test_a_body_is_held_until_its_request_ends():
    app = FastAPI()
    app.state.load = load = Load()

    @app.post("/")
    async def measure(read: ReadBody):
        await read(100)
        return [load.requests, load.bytes]

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.post("http://gateway/", content=b"12345")).json()

    assert asyncio.run(post()) == [1, 5]
    assert (load.requests, load.bytes) == (0, 0)
