"""Each client has its own secret for each origin, so that one receiver cannot forge a call to another."""

import hmac
from base64 import b64encode

from shared.channels.urls import parse_url


def webhook_secret(secret_key: str, client: str, url: str) -> str:
    """The Standard Webhooks secret that verifies this client's calls to `url`. ValueError if it is no URL."""
    scope = f"webhook\0{client}\0{parse_url(url.strip()).origin}"
    return f"whsec_{b64encode(hmac.digest(secret_key.encode(), scope.encode(), 'sha256')).decode()}"
