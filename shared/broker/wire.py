"""The socket under an AMQP connection."""

import asyncio
from typing import Any, cast

import aiormq
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from yarl import URL

from shared.broker.frames import DeliveryReader, Receive
from shared.buffered_writer import BufferedWriter


class _Transports(TransportFactory):
    writer: asyncio.StreamWriter | None = None
    reader: asyncio.StreamReader
    buffered: BufferedWriter

    async def create(self, url: URL, **options: Any) -> tuple[asyncio.StreamReader, Any]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        self.reader, self.writer = await factory.create(url, **options)
        self.buffered = BufferedWriter(self.writer)
        return self.reader, self.buffered


class Connection(aiormq.Connection):
    #: With aiormq's 10, a burst of acks would wait for the writer.
    FRAME_BUFFER_SIZE = 1000

    def __init__(self, url: URL) -> None:
        self._transports = _Transports()
        super().__init__(url, transport_factory=self._transports)

    def write(self, frames: bytes) -> None:
        self._transports.buffered.write(frames)

    def deliver_to(self, receive: Receive) -> None:
        """In place of the consumers' callbacks. Call it before the first subscription."""
        reader = self._transports.reader
        reader.feed_data = DeliveryReader(reader.feed_data, receive).feed  # type: ignore[method-assign, assignment]

    def set_reading(self, is_on: bool) -> None:
        if (writer := self._transports.writer) and not writer.is_closing():
            transport = cast(asyncio.Transport, writer.transport)
            (transport.resume_reading if is_on else transport.pause_reading)()

    async def close_or_abort(self) -> None:
        """A graceful close alone would wait for ever on a frozen or blocking broker."""
        try:
            await asyncio.wait([asyncio.ensure_future(self.close())], timeout=0.5)
        finally:
            if self._transports.writer:
                self._transports.writer.transport.abort()
