"""The settings that `tidings dev` gives its gateway and worker."""

import os
import secrets
from pathlib import Path

from pydantic import SecretStr

from shared.settings import PREFIX, Section, load
from tidings.local.files import json_file


class Overrides(Section):
    """What the user may set instead of dev's own choice."""

    api_key: SecretStr | None = None
    secret_key: SecretStr | None = None
    allowed_networks: SecretStr | None = None
    smtp_url: SecretStr | None = None
    email_from: SecretStr | None = None
    public_url: SecretStr | None = None


class _Twilio(Section):
    twilio_account_sid: str | None = None


def environment(
    data: Path, database_url: str, amqp_url: str, smtp_url: str, gateway_url: str | None = None
) -> dict[str, str]:
    """The children read `.env` themselves; what is set here wins over it."""
    with json_file(data / "keys.json") as keys:
        keys.setdefault("api_key", f"dev_{secrets.token_hex(16)}")
        keys.setdefault("secret_key", secrets.token_hex(32))
    # Twilio is told to send its receipts to the public URL, and cannot reach this machine's loopback.
    public = {"public_url": gateway_url} if gateway_url and not load(_Twilio).twilio_account_sid else {}
    settings = {
        **keys,
        **public,
        "allowed_networks": "127.0.0.0/8,::1/128",
        "smtp_url": smtp_url,
        "email_from": "Tidings <tidings@example.com>",
        **{name: value.get_secret_value() for name, value in load(Overrides) if value},
        "database_url": database_url,
        "amqp_url": amqp_url,
    }
    ours = {f"{PREFIX}{name}".upper(): value for name, value in settings.items()}
    # Settings are read in any letter case, so a lower-case duplicate has to go too.
    return {name: value for name, value in os.environ.items() if name.upper() not in ours} | ours
