"""A loopback SMTP relay that can be slow, far away or refusing."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from time import perf_counter

from tests.benchmarks.receivers import NUMBER

END_OF_BODY = b"\r\n.\r\n"
EXTENSIONS = b"250-sink\r\n250-PIPELINING\r\n250-8BITMIME\r\n250-AUTH PLAIN\r\n250 SMTPUTF8"


@dataclass
class Relay:
    """What all its connections share. A trial may change it as it goes."""

    body_seconds: float = 0.0
    round_trip: float = 0.0
    password_expired: bool = False
    #: The reply to each RCPT for that number.
    refused_recipients: dict = field(default_factory=dict)
    #: The replies to the next bodies.
    refused_bodies: list = field(default_factory=list)
    refusals: int = 0


class SmtpSink(asyncio.Protocol):
    """The distance delays the bytes and not each command, so pipelined commands share one round trip."""

    def __init__(self, tally, relay):
        self.tally, self.relay = tally, relay
        self.buffer = b""
        self.in_data = False
        self.number = None
        self.busy_until = 0.0
        self.delayed = deque()

    def connection_made(self, transport):
        self.transport = transport
        # TCP's handshake takes a round trip of its own.
        self.busy_until = perf_counter() + self.relay.round_trip
        self.send(b"220 sink ESMTP\r\n")

    def data_received(self, data):
        self.buffer += data
        replies = b""
        while True:
            unit, end, rest = self.buffer.partition(END_OF_BODY if self.in_data else b"\r\n")
            if not end:
                if self.in_data:
                    # Only the end of a body matters, and a long one must not be searched again and again.
                    self.buffer = self.buffer[-len(END_OF_BODY) :]
                break
            self.buffer = rest
            replies += (self.on_body() if self.in_data else self.on_command(unit)) + b"\r\n"
        if replies:
            self.send(replies)

    def send(self, replies):
        delay = max(0, self.busy_until - perf_counter()) + self.relay.round_trip
        # Timers that are due together may fire in any order, so each writes the oldest replies.
        self.delayed.append(replies)
        if delay:
            asyncio.get_running_loop().call_later(delay, self.write_oldest)
        else:
            self.write_oldest()

    def write_oldest(self):
        if not self.transport.is_closing():
            self.transport.write(self.delayed.popleft())

    def refuse(self, reply):
        self.relay.refusals += 1
        return reply

    def on_body(self):
        self.in_data = False
        if self.relay.refused_bodies:
            return self.refuse(self.relay.refused_bodies.pop(0))
        self.tally.receive(self.number, perf_counter())
        self.busy_until = max(self.busy_until, perf_counter()) + self.relay.body_seconds
        return b"250 2.0.0 Queued"

    def on_command(self, line):
        match line[:4].upper():
            case b"MAIL":
                self.number = None
            case b"RCPT":
                number = int(NUMBER.search(line)[1])
                if number in self.relay.refused_recipients:
                    return self.refuse(self.relay.refused_recipients[number])
                self.number = number
            case b"DATA" if self.number is None:
                return b"554 5.5.1 No valid recipients"
            case b"DATA":
                self.in_data = True
                return b"354 Go on"
            case b"EHLO":
                return EXTENSIONS
            case b"AUTH" if self.relay.password_expired:
                return self.refuse(b"535 5.7.8 Authentication credentials invalid")
            case b"AUTH":
                return b"235 2.7.0 Authenticated"
            case b"QUIT":
                return b"221 Bye"
        return b"250 OK"
