from enum import StrEnum

from shared.model.keys import broadcast_keys


class BroadcastState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    #: These two are stored as `running`.
    SCHEDULED = "scheduled"
    FINISHED = "finished"


def paused_name(key: str) -> str:
    """What a notification waits for while its broadcast is paused."""
    return f"broadcast:{broadcast_keys(key)[0]}"
