"""Settings come from the environment or `.env`, in sections, so that a command needs only those it uses."""

import os
import re
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource, NoDecode, SettingsConfigDict

from shared.model.env_file import Unreadable, read_env_file
from shared.model.errors import SetupError
from shared.model.local_time import parse_zone
from shared.model.units import Rate, parse_duration, parse_rate

PREFIX = "TIDINGS_"
TEN_YEARS = 3650 * 86400  # the longest TTL that RabbitMQ takes
UNREADABLE_HOST = "its host or port is unreadable; percent-encode / ? # [ ] in a password, such as %2F for /"


def _from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    """A default, or a value that is given in code, is not text and needs no parsing."""
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _split_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _split_amqp_urls(text: str) -> list[str]:
    """A password may hold a comma."""
    return re.split(r"\s*,\s*(?=amqps?://)", text.strip())


def _rates(text: str) -> dict[str, Rate | None]:
    rates: dict[str, Rate | None] = {}
    for item in _split_commas(text.lower()):
        name, equals, rate = map(str.strip, item.partition("="))
        if not equals:
            raise ValueError(f"{item!r} is not a limit; write it as email=30/s")
        rates[name] = None if rate == "off" else parse_rate(rate)
    return rates


def lane_name(text: str) -> str:
    """No dot: the name is also a routing key on a topic exchange."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name := text.strip().lower()) or name == "amq":
        raise ValueError(f"{text!r} is not a lane's name; use up to 64 of a-z, 0-9, `_` and `-`")
    return name


def url_of(*schemes: str) -> AfterValidator:
    """Checks a URL that may hold a password, without ever quoting it."""

    def check(secret: SecretStr) -> SecretStr:
        try:
            url = urlsplit(secret.get_secret_value())
            url.port  # noqa: B018 - reading it validates it
        except ValueError:
            raise ValueError(UNREADABLE_HOST) from None
        if url.scheme not in schemes:
            raise ValueError(f"must start with {' or '.join(f'{scheme}://' for scheme in schemes)}")
        return secret

    return AfterValidator(check)


def _whole_login(secret: SecretStr) -> SecretStr:
    """After a / ? or # in a password, the user and the password's start would be taken for a host and a port."""
    url = urlsplit(secret.get_secret_value())
    # After a whole login, a parameter's value may hold an @.
    query = re.sub("=[^&]*", "", url.query) if url.password else url.query
    if "@" in url.path + query + url.fragment:
        raise ValueError(f"{UNREADABLE_HOST}, and write an @ in a virtual host as %40")
    return secret


def env_file() -> dict[str, str | Unreadable]:
    """What `.env` sets, by upper-case name."""
    try:
        text = Path(".env").read_text(encoding="utf-8-sig")
    except FileNotFoundError, IsADirectoryError:
        return {}
    except UnicodeDecodeError:
        raise SetupError(".env is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise SetupError(f".env cannot be read: {error.strerror}") from None
    return {name.upper(): value for name, value in read_env_file(text, os.environ).items() if value}


type CommaList[Item] = Annotated[list[Item], NoDecode, _from_text(_split_commas)]
Duration = Annotated[float, Field(ge=0.001, le=TEN_YEARS), _from_text(parse_duration)]
Network = Annotated[IPv4Network | IPv6Network, BeforeValidator(lambda text: ip_network(text, strict=False))]
type OrOff[Item] = Annotated[Item | None, _from_text(lambda text: None if text.lower() == "off" else text)]
_AmqpUrl = Annotated[SecretStr, url_of("amqp", "amqps"), AfterValidator(_whole_login)]


class Section(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_ignore_empty=True,
        str_strip_whitespace=True,
        extra="ignore",
        hide_input_in_errors=True,
        frozen=True,
    )

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        """`.env` is read by `env_file`, in place of the library's reader.

        Variables are passed on as text too: the library's search for JSON fields takes most of a load's time.
        """
        environment, in_file = sources["env_settings"].env_vars, env_file()
        values = dict(sources["init_settings"]())
        for field in cls.model_fields:
            name = f"{PREFIX}{field}".upper()
            if field not in values and (value := environment.get(name.lower()) or in_file.get(name)):
                if isinstance(value, Unreadable):
                    raise SetupError(f"{name} in .env: {value.cause}")
                values[field] = value
        return (InitSettingsSource(cls, values),)


class DatabaseSettings(Section):
    database_url: SecretStr
    db_pool_size: int = Field(default=8, ge=2)
    batch_size: int = Field(default=500, ge=1, le=10_000)


class LaneSettings(Section):
    lanes: CommaList[Annotated[str, AfterValidator(lane_name)]] = []


class BrokerSettings(LaneSettings):
    amqp_url: Annotated[list[_AmqpUrl], NoDecode, _from_text(_split_amqp_urls)]
    retry_delays: CommaList[Duration] = Field(default=[1800.0, 7200.0], max_length=100)
    delivery_limit: int = Field(default=5, ge=1, le=1000)
    message_ttl: OrOff[Duration] = None
    max_queue_length: OrOff[Annotated[int, Field(ge=1)]] = None
    prefetch: int = Field(default=1000, ge=1, le=2000)


class DeliverySettings(Section):
    send_timeout: Duration = 15.0
    max_wait: Duration = 3600.0
    time_zone: Annotated[str, _from_text(parse_zone)] = Field(default="UTC", validate_default=False)
    claim_lease: Duration = Field(default=10.0, ge=1)
    rate_limits: Annotated[dict[str, Rate | None], NoDecode, _from_text(_rates)] = {}


class NetworkSettings(Section):
    allowed_networks: CommaList[Network] = []


class SigningSettings(Section):
    #: The newest first. All of them sign webhooks and verify links, so that one can be replaced with no gap.
    secret_key: CommaList[SecretStr] = []

    @property
    def keys(self) -> list[str]:
        return [key.get_secret_value() for key in self.secret_key]


class AccessSettings(Section):
    api_key: SecretStr | None = Field(default=None, min_length=1)
    metrics_key: SecretStr | None = Field(default=None, min_length=1)


class GatewaySettings(AccessSettings):
    api_key: SecretStr = Field(min_length=1)


class ClientSettings(Section):
    url: str | None = None
    api_key: SecretStr | None = None


class CallbackSettings(Section):
    callback_url: Annotated[SecretStr, url_of("http", "https")] | None = None


class RetentionSettings(Section):
    retention: OrOff[Duration] = None


class AlertSettings(Section):
    alert_contacts: CommaList[SecretStr] = []
    alert_backlog: int = Field(default=10_000, ge=1)
    alert_window: Duration = 300.0


class LogSettings(Section):
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"


def setting_names(section: type[Section] = Section) -> set[str]:
    """Of every section that has been imported, without the prefix."""
    own = {field.upper() for field in section.model_fields}
    return own.union(*map(setting_names, section.__subclasses__()))


def load[Loaded: Section](section: type[Loaded]) -> Loaded:
    """Reads one section, or raises a SetupError that names each setting at fault."""
    try:
        return section()
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            name = f"{PREFIX}{fault['loc'][0]}".upper() if fault["loc"] else "Settings"
            if fault["type"] == "missing":
                lines.append(f"{name} is not set; put it in the environment or in .env")
            else:
                lines.append(f"{name}: {fault['msg'].removeprefix('Value error, ')}")
        raise SetupError("\n".join(lines)) from None
