"""Which gateway a command talks to, and with which key. A key goes only to the gateway it is meant for."""

from urllib.parse import urlsplit

from pydantic import SecretStr

from shared.model.errors import SetupError
from shared.settings import ClientSettings, SigningSettings, load
from tidings.client.gateway import Gateway
from tidings.discovery import RunningDev, running_devs


def find_gateway(url: str | None) -> Gateway:
    settings = load(ClientSettings)
    url = url or settings.url
    if url and settings.api_key:
        return Gateway(_clean(url), settings.api_key.get_secret_value())
    dev = _find_dev(url, settings.api_key, needed="TIDINGS_API_KEY")
    return Gateway(dev.url, dev.api_key)


def find_secret_key(url: str | None) -> str:
    """The newest key."""
    if keys := load(SigningSettings).keys:
        return keys[0]
    settings = load(ClientSettings)
    dev = _find_dev(url or settings.url, settings.api_key, needed="TIDINGS_SECRET_KEY")
    return SigningSettings(secret_key=dev.secret_key).keys[0]


def _find_dev(url: str | None, api_key: SecretStr | None, needed: str) -> RunningDev:
    devs = running_devs()
    if url:
        url = _clean(url)
        devs = [dev for dev in devs if url in (dev.url, dev.url.replace("127.0.0.1", "localhost"))]
        if not devs:
            raise SetupError(f"{needed} is not set, and {url} is not a running `tidings dev`")
    elif api_key:
        devs = [dev for dev in devs if dev.api_key == api_key.get_secret_value()]
        if not devs:
            remedy = "TIDINGS_URL or --url" if needed == "TIDINGS_API_KEY" else needed
            raise SetupError(f"TIDINGS_API_KEY is not the key of a running `tidings dev`; set {remedy} too")
    elif not devs:
        settings = "TIDINGS_URL and TIDINGS_API_KEY" if needed == "TIDINGS_API_KEY" else needed
        raise SetupError(f"no `tidings dev` is running; start one, or set {settings}")
    if len(devs) > 1:
        urls = ", ".join(dev.url for dev in devs)
        raise SetupError(f"more than one `tidings dev` is running; choose with --url: {urls}")
    return devs[0]


def _clean(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise SetupError(
            "the gateway's URL must look like https://tidings.example.com, with no login or query"
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"
