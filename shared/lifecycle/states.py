from enum import StrEnum


class Status(StrEnum):
    SCHEDULED = "scheduled"
    QUEUED = "queued"
    RETRYING = "retrying"
    SENT = "sent"
    FAILED = "failed"
    SUPPRESSED = "suppressed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


UNFINISHED = frozenset({Status.SCHEDULED, Status.QUEUED, Status.RETRYING})


class DeadReason(StrEnum):
    RETRIES_EXHAUSTED = "retries-exhausted"
    PERMANENT = "permanent"
    INVALID = "invalid"
    QUEUE_TTL = "queue-ttl"
    DELIVERY_LIMIT = "delivery-limit"
    ROUTING_ERROR = "routing-error"
