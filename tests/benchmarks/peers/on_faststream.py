"""FastStream with aiohttp and asyncpg, on a quorum queue. Run it to start the worker."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import aiosmtplib
import uvloop
from fastapi import FastAPI
from faststream.rabbit import Channel, QueueType, RabbitBroker, RabbitQueue
from sqlalchemy.ext.asyncio import create_async_engine

from tests.benchmarks.peers import common
from tests.benchmarks.peers.common import ACCEPT, RECORD, STATUS, Notification

broker = RabbitBroker(common.AMQP_URL, logger=None, default_channel=Channel(prefetch_count=512))
queue = RabbitQueue("faststream", queue_type=QueueType.QUORUM, durable=True)
engine = create_async_engine(common.ASYNC_URL, **common.POOL)
http: aiohttp.ClientSession
idle_smtp = []


async def post(url, **body):
    async with http.post(url, **body) as reply:
        await reply.read()
        reply.raise_for_status()
    return reply.status


def send_webhook(note, url):
    return post(url, data=note.model_dump_json())


def send_telegram(note, chat):
    return post(common.TELEGRAM_URL, json={"chat_id": chat, "text": note.message})


async def send_email(note, address):
    if idle_smtp:
        smtp = idle_smtp.pop()
    else:
        smtp = aiosmtplib.SMTP(
            hostname=common.SMTP.hostname, port=common.SMTP.port, local_hostname="localhost"
        )
        await smtp.connect()
    await smtp.sendmail(common.EMAIL_FROM, [address], common.email(note.id, address, note.message))
    idle_smtp.append(smtp)
    return 250


SEND = {"webhook": send_webhook, "telegram": send_telegram, "email": send_email}


async def deliver(note: Notification) -> None:
    async with engine.connect() as db:
        if await db.scalar(STATUS, {"id": note.id}) == "sent":
            return
    contact = note.contacts[0]
    code = await SEND[contact.type](note, contact.value)
    async with engine.connect() as db:
        await db.execute(RECORD, {"id": note.id, "code": code})


@asynccontextmanager
async def connected(_=None):
    global http
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=512)) as http, broker:
        await broker.declare_queue(queue)
        yield


app = FastAPI(lifespan=connected)


@app.post("/notifications", status_code=202)
async def accept(note: Notification) -> dict[str, str]:
    async with engine.connect() as db:
        await db.execute(ACCEPT, {"id": note.id, "body": note.model_dump_json()})
    if note.isImmediate:
        await deliver(note)
    else:
        await broker.publish(note, queue, persist=True, message_id=note.id)
    return {"id": note.id}


async def work():
    broker.subscriber(queue)(deliver)
    async with connected():
        await broker.start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(work())
