"""The broker as another program sees it."""

import asyncio
import json
from contextlib import suppress

import aio_pika
from aiormq.exceptions import AMQPConnectionError

from tests.support.waiting import run


class Queues:
    def __init__(self, url):
        self.url = url
        self._kept = None

    def publish(self, queue, *bodies, exchange="", **properties):
        """A body that is not bytes goes as JSON."""

        async def publish(channel):
            target = await channel.get_exchange(exchange) if exchange else channel.default_exchange
            encoded = [body if isinstance(body, bytes) else json.dumps(body).encode() for body in bodies]
            messages = [aio_pika.Message(body, delivery_mode=2, **properties) for body in encoded]
            await asyncio.gather(*(target.publish(message, queue) for message in messages))

        self.on_channel(publish)

    def browse(self, queue):
        """Every ready message. They go back to the queue afterwards."""
        return self._get_all(queue, no_ack=False)

    def drain(self, queue):
        return self._get_all(queue, no_ack=True)

    def depth(self, queue):
        return self._declared(queue).message_count

    def consumers(self, queue):
        return self._declared(queue).consumer_count

    def delete(self, *queues):
        async def delete(channel):
            for queue in queues:
                await channel.queue_delete(queue)

        self.on_channel(delete)

    def close(self):
        if self._kept:
            run(self._kept.close())

    def on_channel(self, action):
        async def connected():
            async with await aio_pika.connect(self.url) as connection:
                return await action(await connection.channel(on_return_raises=True))

        return run(connected())

    def _declared(self, queue):
        """Keeps a connection, as tests poll. One that a fault has closed is replaced."""

        async def declare():
            async with self._kept.channel(publisher_confirms=False) as channel:
                return (await channel.declare_queue(queue, passive=True)).declaration_result

        if self._kept:
            with suppress(AMQPConnectionError, RuntimeError):
                return run(declare())
        self._kept = run(aio_pika.connect(self.url))
        return run(declare())

    def _get_all(self, queue, no_ack):
        async def get_all(channel):
            source, messages = await channel.declare_queue(queue, passive=True), []
            while message := await source.get(no_ack=no_ack, fail=False):
                messages.append(message)
            return messages

        return self.on_channel(get_all)
