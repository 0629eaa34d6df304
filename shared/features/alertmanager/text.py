"""The webhook body of Alertmanager and Grafana, and the default text for it. Does no I/O."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass

from shared.features.alertmanager.links import shortened
from shared.model.errors import InvalidInputError
from shared.model.fields import build, kind_of, printable
from shared.model.filters import AnyCase
from shared.model.notification import MAX_MESSAGE_LENGTH, Wording

MAX_ALERTS_SHOWN = 10
MAX_SUBJECT = 200
_MAX_LINE = 1000
#: What links may add to a line. A link to a graph holds its whole query.
_LINK_ROOM = 30_000
_BRIEF_LINE = 160
#: A few alerts share this much, since a description is longer than a summary.
_BRIEF_TEXT = 480
_BRIEF_LABELS = 60
_MAX_OTHER_ANNOTATIONS = 5
#: Older rules call it `message`.
_DESCRIPTIONS = ("description", "message")

_Status = Annotated[Literal["firing", "resolved"], AnyCase]


def _drop_blanks(given: Any) -> Any:
    """Go writes an empty map as null."""
    return {k: v for k, v in given.items() if v not in (None, "")} if isinstance(given, dict) else given


#: Each release adds fields, so unknown ones are ignored.
_LENIENT = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


# A group may hold 250,000, and a model takes three times the memory.
@dataclass(slots=True, config=_LENIENT)
class Alert:
    status: _Status = "firing"
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    values: dict[str, Any] = Field(default_factory=dict)
    generator_url: str = Field(default="", alias="generatorURL")
    silence_url: str = Field(default="", alias="silenceURL")
    panel_url: str = Field(default="", alias="panelURL")


class AlertGroup(BaseModel):
    model_config = _LENIENT

    alerts: list[Annotated[Alert, BeforeValidator(_drop_blanks)]] = Field(min_length=1, fail_fast=True)
    group_labels: dict[str, str] = {}
    truncated_alerts: int = Field(default=0, ge=0)


def read_group(raw: Any) -> AlertGroup:
    if not isinstance(raw, dict):
        raise InvalidInputError.of("", f"The body must be a webhook's JSON object, not {kind_of(raw)}")
    return build(AlertGroup, _drop_blanks(raw))


def full_wording(group: AlertGroup) -> Wording:
    shared = _shared_labels(group)
    blocks = ["\n".join(_lines(alert, shared)) for alert in _shown(group)]
    labels = _pairs({name: value for name, value in shared.items() if name != "alertname"})
    ending = [*_remainder(group), *([f"Labels: {labels}"] if labels else [])]
    message = clipped("\n\n".join([*blocks, *ending]), MAX_MESSAGE_LENGTH)
    return Wording(subject=_subject(group), message=message)


def brief_wording(group: AlertGroup) -> Wording:
    """One line for each alert, without its runbook, source and silence links, for a phone's lock screen."""
    shared, shown = _shared_labels(group), _shown(group)
    limit = max(_BRIEF_LINE, _BRIEF_TEXT // len(shown))
    lines = []
    for alert in shown:
        text = _one_line(_headline(alert, "summary", *_DESCRIPTIONS), limit)
        own = _one_line(_own_labels(alert, shared), max(_BRIEF_LABELS, limit - len(text)))
        lines.append(f"{text} ({own})" if own else text)
    return Wording(subject=_subject(group), message="\n".join([*lines, *_remainder(group)]))


def clipped(text: str, limit: int, *, link_room: int = 0) -> str:
    """Like `printable`, but it keeps line breaks and cuts no link."""
    lines = shortened(text, limit, link_room=link_room).splitlines()
    return "\n".join(printable(line, len(line)) for line in lines)


def _one_line(text: str, limit: int, *, link_room: int = 0) -> str:
    return " ".join(clipped(text, limit, link_room=link_room).split())


def _subject(group: AlertGroup) -> str:
    firing = sum(alert.status == "firing" for alert in group.alerts)
    counts = {"FIRING": firing, "RESOLVED": len(group.alerts) - firing}
    state = ", ".join(f"{status}:{count}" for status, count in counts.items() if count)
    names = ", ".join(dict.fromkeys(_name(alert) for alert in group.alerts))
    where = ", ".join(value for name, value in group.group_labels.items() if name != "alertname")
    return _one_line(f"[{state}] {names}" + (f" ({where})" if where else ""), MAX_SUBJECT)


def _shown(group: AlertGroup) -> list[Alert]:
    return sorted(group.alerts, key=lambda alert: alert.status != "firing")[:MAX_ALERTS_SHOWN]


def _remainder(group: AlertGroup) -> list[str]:
    count = max(0, len(group.alerts) - MAX_ALERTS_SHOWN) + group.truncated_alerts
    return [f"and {count:,} more"] if count else []


def _shared_labels(group: AlertGroup) -> dict[str, str]:
    """Empty for a single alert, whose labels belong with it."""
    first, *others = (alert.labels for alert in group.alerts)
    return {k: v for k, v in first.items() if others and all(labels.get(k) == v for labels in others)}


def _own_labels(alert: Alert, shared: dict[str, str]) -> str:
    return _pairs({k: v for k, v in alert.labels.items() if k not in shared and k != "alertname"})


def _name(alert: Alert) -> str:
    return alert.labels.get("alertname") or "Alert"


def _annotation(alert: Alert, *names: str) -> str:
    """The key, in whatever letter case it has, of the first of these that holds text."""
    keys = {key.lower(): key for key, text in alert.annotations.items() if text and not text.isspace()}
    return next((keys[name] for name in names if name in keys), "")


def _headline(alert: Alert, *annotations: str) -> str:
    text = alert.annotations.get(_annotation(alert, *annotations)) or _name(alert)
    return f"{alert.status.capitalize()}: {text.strip()}"


def _lines(alert: Alert, shared: dict[str, str]) -> list[str]:
    notes = {name: text.strip() for name, text in _public(alert.annotations).items()}
    notes.pop(_annotation(alert, "summary"), None)
    lines = [_headline(alert, "summary"), notes.pop(_annotation(alert, *_DESCRIPTIONS), "")]
    runbook = notes.pop("runbook_url", "")
    facts = {
        "Labels": _own_labels(alert, shared),
        "Values": _pairs(alert.values),
        **dict(list(notes.items())[:_MAX_OTHER_ANNOTATIONS]),
        "Since": _moment(alert.starts_at),
        "Ended": _moment(alert.ends_at) if alert.status == "resolved" else "",
        "Runbook": _link(runbook),
        "Source": _link(alert.panel_url or alert.generator_url),
        "Silence": _link(alert.silence_url) if alert.status == "firing" else "",
    }
    lines += [f"{name}: {value}" for name, value in facts.items() if value]
    return [clipped(line.strip(), _MAX_LINE, link_room=_LINK_ROOM) for line in lines if line.strip()]


def _link(url: str) -> str:
    """A label's value, put into a URL by a rule's template, may hold spaces."""
    return url.strip().replace(" ", "%20") if url.lstrip().startswith(("http://", "https://")) else url


def _public(pairs: dict[str, Any]) -> dict[str, Any]:
    """Names such as `__alert_rule_uid__` are Grafana's own."""
    return {name: value for name, value in pairs.items() if not name.startswith("__")}


def _pairs(pairs: dict[str, Any]) -> str:
    text = ", ".join(f"{name}={value}" for name, value in _public(pairs).items())
    return _one_line(text, _MAX_LINE, link_room=_LINK_ROOM)


def _moment(moment: datetime | None) -> str:
    """Go writes "never" as the year 1."""
    if moment is None or not 1 < moment.year < 9999:
        return ""
    return f"{moment.astimezone(UTC) if moment.tzinfo else moment:%Y-%m-%d %H:%M} UTC"
