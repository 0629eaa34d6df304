"""What a provider is."""

from shared.channels.base import Channel as Provider
from shared.channels.base import Envelope

__all__ = ["Envelope", "Provider"]
