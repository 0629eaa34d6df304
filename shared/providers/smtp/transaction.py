"""One email's commands on one connection, pipelined (RFC 2920) if the relay offers that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shared.model.outcome import Outcome, Result
from shared.providers.smtp.connection import CLOSING, Connection, Reply
from shared.providers.smtp.replies import Stage, classify

LACKS_UTF8 = "lacks SMTPUTF8, which non-ASCII letters before the @ need"
_GO_AHEAD = 354
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(slots=True)
class Mail:
    sender: str
    recipient: str
    content: bytes
    copies: Sequence[str] = ()
    #: A relay has been given the body, and has neither taken nor refused it.
    is_unanswered: bool = False
    #: The last refusal was at RCPT, and about the recipient.
    is_recipient_refused: bool = False


class RefusedError(Exception):
    def __init__(self, stage: Stage, reply: Reply) -> None:
        self.stage, self.reply = stage, reply


async def send_envelope(connection: Connection, mail: Mail) -> dict[str, Outcome]:
    """Gets as far as the relay's request for the body, and returns the copies that it refused.

    Raises RefusedError or ConnectionError.
    """
    has_utf8 = "smtputf8" in connection.extensions
    refusals, copies = {}, []
    for address in mail.copies:
        if has_utf8 or address.isascii():
            copies.append(address)
        else:
            refusals[address] = Outcome.permanent(f"the relay {LACKS_UTF8}")
    steps = [
        (Stage.MAIL, f"MAIL FROM:<{mail.sender}>{_options(connection, mail)}", ""),
        (Stage.RCPT, f"RCPT TO:<{mail.recipient}>", ""),
        *[(Stage.RCPT, f"RCPT TO:<{address}>", address) for address in copies],
        (Stage.DATA, "DATA", ""),
    ]
    if connection.needs_reset:
        steps.insert(0, (Stage.MAIL, "RSET", ""))
    lines = [line for _, line, _ in steps]
    if _CONTROL.search("".join(lines)):
        raise ValueError("an address holds a control character")
    # Refusals come in runs, and Postfix slows a client down by its errors, among them a DATA with no recipient.
    together = len(lines) - connection.needs_reset if "pipelining" in connection.extensions else 1
    connection.needs_reset = True

    for start in range(0, len(lines), together):
        group = lines[start : start + together]
        await connection.send(("\r\n".join(group) + "\r\n").encode(), len(group))
        replies = connection.replies
        for reply, (stage, _, copy) in zip(replies, steps[start:], strict=False):
            if reply.code == _GO_AHEAD if stage is Stage.DATA else 200 <= reply.code < 300:
                continue
            if copy and reply.code >= 400 and reply.code != CLOSING:
                refusals[copy] = _copy_refusal(reply, mail, copy)
                continue
            if replies[-1].code == _GO_AHEAD:
                # Even an empty body would go to the copies. Only closing ends the transaction now.
                connection.abort()
            raise RefusedError(stage, reply)
        if not connection.is_open:
            stage = steps[min(start + len(replies), len(steps) - 1)][0]
            raise ConnectionError(f"{connection.why_closed} (at {stage})")
    return refusals


async def send_body(connection: Connection, mail: Mail) -> Reply:
    """Raises RefusedError or ConnectionError."""
    await connection.send(_as_data(mail.content), 1)
    if not connection.replies:
        raise ConnectionError(connection.why_closed)
    if (reply := connection.replies[0]).code != 250:
        raise RefusedError(Stage.DATA, reply)
    connection.needs_reset = False
    return reply


def _as_data(content: bytes) -> bytes:
    """Doubles a dot that starts a line, and ends with a dot alone."""
    # The search is slow, and can leave out the base64 of a file at the end.
    text, dot, rest = content.rpartition(b".")
    return b"".join([(text + dot).replace(b"\n.", b"\n.."), rest, b".\r\n"])


def _options(connection: Connection, mail: Mail) -> str:
    extensions = connection.extensions
    options = f" SIZE={len(mail.content)}" if "size" in extensions else ""
    if "smtputf8" in extensions and not (mail.content.isascii() and all(map(str.isascii, mail.copies))):
        options += " SMTPUTF8 BODY=8BITMIME" if "8bitmime" in extensions else " SMTPUTF8"
    return options


def _copy_refusal(reply: Reply, mail: Mail, address: str) -> Outcome:
    outcome = classify(Stage.RCPT, *reply, sender=mail.sender, recipient=address)
    is_permanent = outcome.result is Result.PERMANENT
    return Outcome.permanent(outcome.detail) if is_permanent else Outcome.transient(outcome.detail)
