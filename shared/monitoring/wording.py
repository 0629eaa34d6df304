"""An alert's subject says what is firing, so it must arrive on every channel."""

from shared.model.notification import Wording


def alert_wording(channel: str, wording: Wording) -> Wording:
    """An SMS has no subject."""
    return Wording(message=f"{wording.subject}\n{wording.message}") if channel == "sms" else wording
