"""What an SMTP refusal means, by its stage, its codes and its words.

A 5xx is permanent only if it is clearly about this recipient or this message. Codes alone do not show that:
servers check the sender as late as RCPT or DATA, and report it with the codes of an unknown recipient or of spam.
"""

import re
from enum import StrEnum
from typing import NamedTuple

from shared.model.outcome import Outcome, Result


class Stage(StrEnum):
    CONNECT = "connect"
    MAIL = "MAIL FROM"
    RCPT = "RCPT TO"
    DATA = "DATA"


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


# Enhanced status codes (RFC 3463), without their class. Those of three digits are Microsoft's.
_ENHANCED = re.compile(r"(?<![\w.])#?[245]\.([0-9]{1,3}\.[0-9]{1,3})(?![\w.])")
_DEAD_CODES = {"1.1", "1.2", "1.3", "1.6", "1.10", "2.1"}
_VAGUE_CODES = {"", "0.0", "1.0", "5.0"}
_MAILBOX_CODES = {"2.1", "2.2", "2.121", "2.122"}
_RECIPIENT_POLICY_CODES = {"7.12", "7.124", "7.133", "7.134", "7.135", "7.136", "7.505", "7.510"}
_SENDER_CODES = {"1.7", "1.8", "7.8", "7.23", "7.25", "7.26", "7.27"}

_HELP_DESKS = ("postmaster@", "abuse@", "support@", "help@", "admin@")

_TOO_BIG = _any_of(
    r"message (?:\w+ ){0,2}(?:size|too long|larger)|too (?:big|large)|\bsize (?:value|exceeds)",
    r"too much mail data",
)
_STORAGE_ALLOCATION = re.compile(r"storage allocation")  # RFC 5321's words for a message that is too big
_OWN_STORAGE = re.compile(r"^(?!.*recipient).*(?:account.*storage|storage.*account)")
_SENDING_LIMIT = _any_of(
    r"(?:sending|submission|daily|hourly|relay|email) ?(?:message |request |recipient )?(?:quota|limit)",
    r"(?:e?mails|messages) ?(?:per|/) ?(?:minute|hour|day)",
    r"to send: .*limit",
)
_RATE = _any_of(
    r"\brate(?:limit|\b(?! of unsolicited))|throttl|too (?:fast|quickly|frequent)|slow down|connections? limit",
    r"too (?:many|much) (?:\w+ ){0,2}(?:e?mails?|messages|connections|requests|recipients (?:from|this))",
)
_RECIPIENTS_LIMIT = re.compile(
    r"is receiving|can receive|recipient has exceeded|recipient's (?:\w+ ){0,4}limit"
)
_MAILBOX = re.compile(r"mailbox|inbox")
_STORAGE = re.compile(r"storage|disk|over ?quota")

# These name a fault that waiting does not fix, even behind a 4xx.
_SET_UP = _any_of(
    r"relay(?:ing)? (?:access |is )?(?:denied|not|prohibited)|(?:to|for) relay",
    r"(?:allowed|permitted|authori[sz]ed) to send(?! (?:\w+ )?to\b)",
    r"\bcredits\b|credentials|not owned by|sender address rejected: domain not found",
)
_SENDER = _any_of(
    r"\bsender\b(?! guidelines)|(?<!recipient )verification failed for|(?:callback|postmaster) \w+ failed",
    r"\bfrom\W{0,2} (?:address|header|domain|field)|header\W+from\b|spoof",
    r"mailfrom|mail from(?::| domain)|send ?as ?denied|not verified|sandbox",
    r"user ?(?:name)? ?(?:or|and|/) ?password|(?:invalid|bad|wrong|incorrect|expired) (?:password|api key|token)",
    r"password (?:is |has )?(?:invalid|wrong|incorrect|expired|required|not accepted)",
    r"(?<!-)(?:return|reverse)[- ]path|envelope[- ]from|originator",
    r"authenticat|\bauth\b|\blog(?:ged)? ?in\b|\b(?:spf|dkim|dmarc|starttls|helo|ehlo)\b|reputation",
    r"client (?:host|blocked)|\bip\b|reverse (?:dns|hostname)|blocked using|spamhaus|\b(?:rbl|dnsbl)\b|host is listed",
    r"your (?:\w+ )?(?:account|domain(?! admin)|server|network|mailbox)|\btenant\b|abuse detected",
    r"spamcop|sorbs|uceprotect|barracudacentral|spam (?:source|complaints)|spammer",
    r"\b(?:sending(?! to)|outgoing|outbound|smtp access) (?:\w+ ){0,3}(?:paused|denied|disabled|suspended|blocked)",
    r"(?:for|from) sending(?! (?:\w+ )?to\b)|\bsent spam|\bsending (?:domain|privilege|permission|rights)",
    r"(?:user|mailbox|account) (?:cannot|can't|may not|is unable to) send(?! (?:\w+ )?to\b)",
    r"not (?:allowed|permitted|authori[sz]ed) for (?:this|the|your) (?:user|account)",
    r"outbound ?spam|outgoing mail|storedrv\.submission\.exception:(?!invalidrecipients)",
)
_SUSPENDED = re.compile(
    r"(?<!recipient )account (?:\w+ ){0,3}(?:suspend|disabled|b?locked|paused|banned|restricted)"
)
_IP_ADDRESS = re.compile(
    r"\b[0-9]{1,3}(?:\.[0-9]{1,3}){3}\b|\b[0-9a-f]{4}:(?:[0-9a-f]{0,4}:){2,6}[0-9a-f]{1,4}\b"
)
_BAN = (
    r"(?:suspend|disabl|deactivat|terminat|b?lock|bann|flagg|restrict|paus|compromis|(?:black|block)?list)ed"
    r"|(?:black|block)list|frozen|under review|on hold"
)
_SUBMITTER = r"account|user|customer|domain|host"
# Whoever sent the message is barred, and not the message itself.
_SUBMITTER_BANNED = _any_of(
    rf"\b(?:{_SUBMITTER})\b\S* (?:\S+ ){{0,4}}(?:{_BAN})\b(?! (?:\w+ )?(?:message|e?mail))",
    rf"\b(?:{_BAN}) (?:{_SUBMITTER})\b",
    rf"^(?:\S+\.\S+ )?(?:is|was|has been) (?:{_BAN})",  # its subject was an address or a domain
)
_ABOUT_OTHERS = _any_of(r"recipient\b", r"^(?!.*\b(?:account|user)\b).*\b(?:ur[il]|link|attachment)s?\b")

_NO_SUCH_RECIPIENT = _any_of(
    r"no such (?:user|mailbox|recipient)|unknown (?:user|recipient)",
    r"(?:user|recipient|mailbox) (?:is )?(?:unknown|does not exist|not found)",
)
# With these, a dead recipient's code may mean something else.
_NOT_DEAD = _any_of(
    r"\bfull\b|quota|spam|polic[yi]|block|blacklist|suspend|denied|limit|preference",
    r"not (?:allowed|permitted|authori[sz]ed)|temporar|\blater\b",
    _RATE.pattern,
)
_FAILED_PROBE = re.compile(r"un(?:deliverable|verified) address")  # Postfix gives 5.1.1 whatever the cause
_RECIPIENT = _any_of(
    r"(?:invalid|bad|inactive|illegal) ?(?:user|recipient|(?:email )?address)|^address rejected|address unknown",
    r"not a valid (?:user|recipient|mailbox)|(?:user|address) (?:\w+ ){0,5}(?:not|n't) exist",
    r"target address|suppress|restricted characters|recipient (?:verify failed|domain)",
    r"recipient address rejected: (?:domain not found|need fully)",
)
_BY_RECIPIENT = re.compile(r"by (?:the )?recipient|recipient's (?:\w+ )?(?:policy|list|blocklist|blacklist)")
_CONTENT = _any_of(
    r"spam|\bube\b|unsolicited|phish|virus|malware|infected|content|attachment|\burls?\b|header|malformed",
    r"illegal|missing final|line (?:length|too long)|too many (?:recipients|hops)|message violates|has a policy",
)
_POLICY = re.compile(r"polic[yi]|filtered")
_ABOUT_ADDRESS = re.compile(r"recipient|\buser\b|domain|host unknown|unroute?able|syntax|quota")
_NO_REASON = re.compile(r"(?:(?:message|mail|command|error|rejected|refused|administrative|prohibition)\W*)+")

_GREYLISTED = re.compile(r"gr[ae]y[- ]?list|postgrey")
_SERVER_FAULT = re.compile(r"look ?up|database|configuration|system|local (?:problem|error)|internal")

_CONNECTION_LIMIT = _any_of(
    r"too many (?:\w+ ){0,2}(?:connections|sessions)|concurrent (?:\w+ )?(?:connections?|sessions?)",
    r"(?<!per[ -])(?:connections?|concurrency|sender thread) (?:count )?limit|max(?:imum)? (?:\w+ ){0,2}connections",
)
_ACCOUNT_LIMIT = _any_of(
    r"throttling failure|(?:sending|submission|relay) ?(?:rate|quota|limit)",
    r"(?:daily|hourly|monthly) (?:\w+ ){0,2}(?:quota|limit)",
    r"too (?:much mail|many (?:recipients|messages)) from [0-9a-f]*[.:]",  # Postfix, of our IP address
    r'ratelimit "user"|\byour account\b|(?:sasl|authenticated) user',
    _CONNECTION_LIMIT.pattern,
)
# The limit is counted for each recipient, domain or sender.
_NARROW_LIMIT = _any_of(
    r"\b(?:to|for|per|this|that|each|same)[ -](?:\w+ )?(?:recipient|rcpt|address|mailbox|destination)\b",
    r"\bdomains?\b|\bsender\b(?! thread)|\brecipient(?:'s| address| has| is)|receiv",
    r"(?:rate|limit|quota|connections) to\b",
)
_ACCOUNT_CLOSED = _any_of(
    r"authentication (?:is )?(?:required|failed)|not authenticated|unauthenticated senders|send auth command",
    r"\bcredits\b|credentials",
    r"(?:sending|smtp access) (?:\w+ ){0,2}(?:paused|disabled|suspended) for (?:this|your) account",
    rf"your account (?:\w+ ){{0,3}}(?:{_BAN})",
)


class _Reply(NamedTuple):
    stage: Stage
    code: int
    enhanced: str
    words: str  # in lower case, without what others choose: addresses, their domains, and links
    names_sender: bool
    names_recipient: bool
    names_only_others: bool  # it quotes addresses, and none is the recipient's

    def says(self, *patterns: re.Pattern[str]) -> bool:
        return any(pattern.search(self.words) for pattern in patterns)


def classify(stage: Stage, code: int, text: str, *, sender: str = "", recipient: str = "") -> Outcome:
    """`sender` and `recipient` are the envelope's addresses, by which a reply may show whom it refuses."""
    reply = _read(stage, code, text, sender, recipient)
    outcome = _outcome(reply, f"{code} {text} (at {stage})")
    outcome.account_wide = _is_account_wide(reply, outcome)
    return outcome


def _outcome(reply: _Reply, detail: str) -> Outcome:
    stage, final = reply.stage, 500 <= reply.code < 600

    if final and stage is not Stage.CONNECT and _cannot_be_carried(reply):
        return Outcome.permanent(detail)
    if _asks_for_pause(reply):
        return Outcome.throttled(detail)
    if not final:
        lasting = reply.enhanced == "7.12" or reply.says(_SET_UP)  # 4.7.12: the password must be changed
        return Outcome.misconfigured(detail) if lasting else Outcome.transient(detail)
    if _is_about_account(reply):
        return Outcome.misconfigured(detail)
    if _is_about_recipient(reply):
        return Outcome.permanent(detail, dead_contact=_is_dead(reply))
    if stage is Stage.DATA and (reply.enhanced.startswith("6.") or reply.says(_CONTENT)):
        return Outcome.permanent(detail)
    return Outcome.transient(detail) if _could_be_either(reply) else Outcome.misconfigured(detail)


def is_connection_limit(outcome: Outcome) -> bool:
    """Whether the relay refuses to have this many connections at once."""
    is_limit = outcome.result is Result.THROTTLED and outcome.account_wide
    return is_limit and bool(_CONNECTION_LIMIT.search(outcome.detail.lower()))


def blames_recipient(code: int, text: str, *, sender: str, recipient: str) -> bool:
    """Whether a refusal at RCPT is about the recipient, rather than the relay, the account or the message."""
    reply = _read(Stage.RCPT, code, text, sender, recipient)
    if code < 500 and reply.says(_GREYLISTED):
        return True
    if _cannot_be_carried(reply) or _is_about_account(reply):
        return False
    if code >= 500:
        return _is_about_recipient(reply)
    if reply.enhanced in _DEAD_CODES or reply.enhanced.startswith("2."):
        return True
    # X.3.X is the mail system's own state. Postfix quotes the recipient even then.
    if reply.enhanced.startswith("3.") or reply.says(_SERVER_FAULT):
        return False
    return _is_about_recipient(reply) or (reply.names_recipient and "quota" in reply.words)


def _read(stage: Stage, code: int, text: str, sender: str, recipient: str) -> _Reply:
    text, sender, recipient = text[:2000].lower(), sender.lower(), recipient.lower()
    enhanced = match[1] if (match := _ENHANCED.match(text.lstrip())) else ""
    domains = {address.rpartition("@")[2] for address in (sender, recipient) if address}
    # Each line of a long reply repeats the enhanced code, which would part the words of a phrase.
    tokens = _ENHANCED.sub(" ", text).split()
    words = " ".join(
        token
        for token in tokens
        if "@" not in token and "://" not in token and token.strip("<>[]().,:;") not in domains
    )
    quoted = {part.strip(".'") for part in re.split(r'[\s<>\[\]():;,"]', text) if "@" in part}
    names_recipient = recipient in quoted if recipient else bool(quoted - {sender})
    names_only_others = bool(quoted) and not names_recipient
    # A relay may put a bounce address of its own making, at the sender's domain, in the sender's place.
    names_bounce_address = stage is Stage.RCPT and names_only_others and _has_senders_domain(quoted, sender)
    return _Reply(
        stage,
        code,
        enhanced,
        words,
        names_sender=(sender in quoted and sender != recipient) or names_bounce_address,
        names_recipient=names_recipient,
        names_only_others=names_only_others,
    )


def _has_senders_domain(addresses: set[str], sender: str) -> bool:
    """Not counting those that a reply gives as the place to ask for help."""
    domain = sender.rpartition("@")[2]
    return any(
        address.endswith((f"@{domain}", f".{domain}")) and not address.startswith(_HELP_DESKS)
        for address in addresses
    )


def _cannot_be_carried(reply: _Reply) -> bool:
    """The message is too big, or needs SMTPUTF8."""
    if reply.enhanced in ("3.4", "2.3", "6.7") or reply.says(_TOO_BIG):
        return True
    return reply.says(_STORAGE_ALLOCATION) and not reply.says(_SENDER, _OWN_STORAGE)


def _asks_for_pause(reply: _Reply) -> bool:
    """One person's full or busy mailbox must not hold back everyone else's mail."""
    has_recipient = reply.stage in (Stage.RCPT, Stage.DATA)
    if has_recipient and reply.says(_RECIPIENTS_LIMIT):
        return False
    if reply.says(_SENDING_LIMIT):
        return True
    if has_recipient and (reply.enhanced in _MAILBOX_CODES or reply.says(_MAILBOX, _STORAGE)):
        return False
    if reply.says(_RATE, _CONNECTION_LIMIT):
        return True
    if has_recipient and (reply.code == 552 or reply.names_recipient or reply.says(_SENDER)):
        return False
    return "quota" in reply.words and (reply.code < 500 or reply.stage is not Stage.RCPT)


def _is_account_wide(reply: _Reply, outcome: Outcome) -> bool:
    """Only if the reply says so: a pause for one address's trouble would hold back everyone's mail."""
    if reply.stage is Stage.CONNECT:
        return True
    if outcome.result is Result.PERMANENT or reply.names_sender or reply.names_recipient:
        return False
    if outcome.result is Result.THROTTLED:
        return reply.says(_ACCOUNT_LIMIT) and not reply.says(_NARROW_LIMIT)
    if not outcome.bad_credentials:
        return reply.code == 421 and reply.enhanced == "3.2"  # the server is shutting down
    if reply.code in (530, 535) or reply.says(_ACCOUNT_CLOSED):
        return True
    # At RCPT, the account may be the recipient's.
    return reply.stage is not Stage.RCPT and reply.says(_SUSPENDED) and not reply.says(_NARROW_LIMIT)


def _is_about_account(reply: _Reply) -> bool:
    if reply.stage in (Stage.CONNECT, Stage.MAIL):
        return True
    if reply.enhanced in _RECIPIENT_POLICY_CODES or reply.says(_BY_RECIPIENT):
        return False
    if 530 <= reply.code < 540 or reply.enhanced in _SENDER_CODES or reply.says(_SET_UP, _SENDER):
        return True
    if reply.stage is Stage.DATA:
        if reply.says(_SUSPENDED, _OWN_STORAGE) or (reply.names_sender and not reply.says(_CONTENT)):
            return True
        # Spam is the message's fault only if the reply does not blame who sent it, or from where.
        about_mailbox = reply.enhanced in _DEAD_CODES | _MAILBOX_CODES and not reply.says(_CONTENT)
        return not (about_mailbox or reply.says(_ABOUT_OTHERS)) and reply.says(_SUBMITTER_BANNED, _IP_ADDRESS)
    return not reply.names_recipient and (
        reply.names_sender or (reply.says(_SUSPENDED) and reply.enhanced not in _DEAD_CODES)
    )


def _is_about_recipient(reply: _Reply) -> bool:
    return (
        reply.code == 556
        or reply.enhanced in _DEAD_CODES | _MAILBOX_CODES | _RECIPIENT_POLICY_CODES
        or reply.says(_NO_SUCH_RECIPIENT, _RECIPIENT, _BY_RECIPIENT, _RECIPIENTS_LIMIT, _MAILBOX)
        or (reply.names_recipient and "policy" in reply.words and "quota" not in reply.words)
    )


def _is_dead(reply: _Reply) -> bool:
    if reply.stage is not Stage.RCPT or reply.names_sender or reply.names_only_others:
        return False
    if reply.says(_NOT_DEAD, _RECIPIENTS_LIMIT):
        return False
    if reply.says(_NO_SUCH_RECIPIENT) and reply.enhanced in _DEAD_CODES | _VAGUE_CODES:
        return True
    return (reply.enhanced in _DEAD_CODES or reply.code == 556) and not reply.says(_FAILED_PROBE)


def _could_be_either(reply: _Reply) -> bool:
    """One recipient or message can cause these, so they raise no alert about the account. So can our set-up."""
    if reply.code == 552 or reply.says(_POLICY) or _NO_REASON.fullmatch(reply.words):
        return True
    return reply.stage is Stage.RCPT and (reply.names_recipient or reply.says(_ABOUT_ADDRESS, _CONTENT))
