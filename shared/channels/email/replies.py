"""What an SMTP refusal means, by its stage, its codes and, where those are silent, its words."""

import re
from enum import StrEnum

from shared.model.outcome import Outcome

PAUSE = 60.0  # SMTP has no Retry-After


class Stage(StrEnum):
    CONNECT = "connect"
    MAIL = "MAIL FROM"
    RCPT = "RCPT TO"
    DATA = "DATA"


_ENHANCED = re.compile(r"#?[245]\.([0-9]{1,3}\.[0-9]{1,3})\b")
_ECHOES = re.compile(r"\S*(?:@|://)\S*")
_DEAD_CODES = {"1.1", "1.2", "1.3", "1.6", "1.10", "2.1"}
_VAGUE_CODES = {"", "0.0", "1.0", "5.0"}
_DEAD_WORDS = re.compile(
    r"no such (?:user|mailbox|recipient)|unknown (?:user|recipient)"
    r"|(?:user|recipient|mailbox) (?:unknown|does not exist)"
)
_FULL = re.compile(r"\bfull\b|quota")
_SENDING_LIMIT = re.compile(r"(?:sending|submission|daily|hourly|relay) ?(?:message )?(?:quota|limit)")
_RATE = re.compile(
    r"\brate(?:\b|limit)|throttl|too (?:fast|quickly)|slow down|connections? limit"
    r"|too (?:many|much) (?:\w+ )?(?:e?mails?|messages|connections|requests)"
)
_RECIPIENTS_OWN = re.compile(r"mailbox|inbox|storage|disk|over ?quota|is receiving")
_OUR_SET_UP = re.compile(r"relay(?:ing)? (?:access )?(?:denied|not)|to relay|authenticat|sender address")


def classify(stage: Stage, code: int, text: str, *, sender: str = "", recipient: str = "") -> Outcome:
    """`sender` and `recipient` are the envelope's addresses, by which a reply may show whom it refuses."""
    detail = f"{code} {text} (at {stage})"
    enhanced = match[1] if (match := _ENHANCED.match(text)) else ""
    words = " ".join(_ECHOES.sub("", text[:1000].lower()).split())
    final = 500 <= code < 600

    if final and sender and sender.lower() != recipient.lower() and f"<{sender.lower()}>:" in text.lower():
        return Outcome.misconfigured(detail)
    if final and stage is Stage.RCPT and _is_dead(code, enhanced, words):
        return Outcome.permanent(detail, dead_contact=True)
    if _asks_for_pause(stage, code, enhanced, words):
        return Outcome.throttled(detail, PAUSE)
    if not final:
        return Outcome.misconfigured(detail) if enhanced == "7.12" else Outcome.transient(detail)
    if _is_operators(stage, code, enhanced, words):
        return Outcome.misconfigured(detail)
    return Outcome.permanent(detail)


def _is_dead(code: int, enhanced: str, words: str) -> bool:
    if _OUR_SET_UP.search(words) or _RATE.search(words) or _FULL.search(words):
        return False
    return (
        enhanced in _DEAD_CODES
        or code == 556
        or (enhanced in _VAGUE_CODES and bool(_DEAD_WORDS.search(words)))
    )


def _asks_for_pause(stage: Stage, code: int, enhanced: str, words: str) -> bool:
    if _SENDING_LIMIT.search(words):
        return True
    # One person's full or busy mailbox must not hold back everyone else's mail.
    if stage in (Stage.RCPT, Stage.DATA) and (
        code == 552 or enhanced in ("2.1", "2.2") or _RECIPIENTS_OWN.search(words)
    ):
        return False
    return bool(_RATE.search(words)) or ("quota" in words and (code < 500 or stage is not Stage.RCPT))


def _is_operators(stage: Stage, code: int, enhanced: str, words: str) -> bool:
    if stage is Stage.MAIL:
        return code != 552 and enhanced not in ("3.4", "2.3", "6.7")  # too big, or needs SMTPUTF8
    if stage is Stage.CONNECT or code == 530 or enhanced in ("1.7", "1.8"):
        return True
    return stage is Stage.RCPT and bool(_OUR_SET_UP.search(words))
