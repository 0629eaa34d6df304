"""The failure to render that is not the template's or the data's."""

from shared.model.errors import StoreUnavailableError


class NotRenderedError(StoreUnavailableError):
    """The same notification may be accepted later, so callers treat it as they do an outage of the store."""
