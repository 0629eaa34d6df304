"""Sends what one iteration of the event loop writes to a socket in one system call."""

import asyncio
from typing import Any


class BufferedWriter:
    """Stands for the writer or the transport that it wraps."""

    def __init__(self, writer: asyncio.StreamWriter | asyncio.Transport) -> None:
        self._writer = writer
        self._call_soon = asyncio.get_running_loop().call_soon
        self._pieces: list[bytes] = []
        self.is_closing = writer.is_closing

    def write(self, piece: bytes) -> None:
        if not self._pieces:
            self._call_soon(self._flush)
        self._pieces.append(piece)

    def __getattr__(self, name: str) -> Any:
        """Whatever else is done, such as draining or closing, comes after what has been written."""
        self._flush()
        return getattr(self._writer, name)

    def _flush(self) -> None:
        pieces, self._pieces = self._pieces, []
        if pieces and not self.is_closing():
            self._writer.write(b"".join(pieces))
