"""Reads TIDINGS_DATABASE_URL as libpq, JDBC, Prisma and hosting providers write it. No error quotes a password."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode

from shared.model.errors import SetupError
from shared.settings import UNREADABLE_HOST, DatabaseSettings

# The login ends at the last @ before the path, so a password may hold one.
_URL = re.compile(
    r"(?P<jdbc>jdbc:)?postgres(?:ql)?(?:\+\w+)?://(?:(?P<login>[^/?]*)@)?(?P<hosts>[^/?]*)"
    r"(?:/(?P<database>[^?]*))?(?:\?(?P<query>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.%-]*)(?::(\d{0,5}))?")

_ALIASES = {
    "applicationname": "application_name",
    "channelbinding": "channel_binding",
    "currentschema": "schema",
    "database": "dbname",
    "requiressl": "ssl",
}
#: These tune other drivers, and asyncpg would pass them to the server as settings.
_IGNORED = re.compile(
    r"(connect|login|pool|socket)_?timeout|connection_limit|max_(idle_)?connection_lifetime|pgbouncer|pool|supa"
    r"|workaround|(prepared_)?statement_cache_size|keepalives\w*|tcpkeepalive|load_?balance_?hosts|sslsni"
    r"|sslcompression|uselibpqcompat|fallback_application_name|preparethreshold|rewritebatchedinserts|stringtype"
    r"|targetservertype"
)
_MAY_HOLD_AT = {"user", "password", "dbname", "host", "options", "application_name", "sslpassword"}
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
#: From the weakest to the strongest.
_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_MODE_SPELLINGS = (
    dict.fromkeys(("true", "1", "on", "yes", "no-verify"), "require")
    | dict.fromkeys(("false", "0", "off", "no"), "disable")
    | {mode: mode for mode in _MODES}
)
TLS_FILES = "sslrootcert takes the authority's certificate, and sslcert and sslkey this client's, all as PEM"
_JDBC_UNVERIFIED = "org.postgresql.ssl.NonValidatingFactory"
_JDBC_SYSTEM_ROOTS = "org.postgresql.ssl.DefaultJavaSSLFactory"


@dataclass(frozen=True)
class DatabaseUrl:
    """`dsn` and `tls` are for `asyncpg.connect`. With no context, the DSN says how to use TLS."""

    dsn: str = field(repr=False)
    tls: ssl.SSLContext | None
    schema: str | None


def read_database_url(settings: DatabaseSettings) -> DatabaseUrl:
    try:
        return _read(settings.database_url.get_secret_value())
    except UnicodeError:
        raise SetupError("TIDINGS_DATABASE_URL: write a % that is part of a password as %25") from None
    except ValueError as error:
        raise SetupError(f"TIDINGS_DATABASE_URL: {error}") from None


def quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _read(text: str) -> DatabaseUrl:
    if not (url := _URL.fullmatch(text.strip())):
        raise ValueError("must be a URL alone, such as postgresql://USER:PASSWORD@HOST:5432/DATABASE")
    parameters = _parameters(url)
    if "," in parameters.get("host", ""):
        parameters.setdefault("target_session_attrs", "read-write")
    # A pooler refuses a search path, and `public` needs none.
    schema = None if (schema := parameters.pop("schema", None)) == "public" else schema
    if schema:
        parameters["search_path"] = ",".join(quoted(name.strip()) for name in schema.split(","))
    if mode := _tls_mode(parameters, is_jdbc=bool(url["jdbc"])):
        parameters["sslmode"] = mode
    tls = _tls_context(parameters)
    return DatabaseUrl(f"postgresql://?{urlencode(parameters)}", tls, schema and schema.split(",")[0].strip())


def _parameters(url: re.Match[str]) -> dict[str, str]:
    """Every part of the URL, under libpq's name for it. As in libpq, the query wins."""
    hosts = [found for host in url["hosts"].split(",") if (found := _HOST.fullmatch(host.strip()))]
    if len(hosts) <= url["hosts"].count(",") or "@" in (url["database"] or ""):
        raise ValueError(UNREADABLE_HOST)
    user, _, password = (url["login"] or "").partition(":")
    parts = {"user": user, "password": password, "dbname": url["database"] or ""}
    parts["host"] = ",".join(host[1] for host in hosts)
    if any(host[2] for host in hosts):
        parts["port"] = ",".join(host[2] or "5432" for host in hosts)
    parameters = {name: unquote(value, errors="strict") for name, value in parts.items() if value}
    for spelling, value in parse_qsl(url["query"], keep_blank_values=True, errors="strict"):
        name = _ALIASES.get(spelling.lower(), spelling.lower())
        if "@" in name + value and name not in (*_MAY_HOLD_AT, *_FILES):
            raise ValueError(UNREADABLE_HOST)
        # To JDBC, a bare `ssl` is `ssl=true`.
        if (value := value or ("true" if name == "ssl" else "")) and not _IGNORED.fullmatch(name):
            parameters[name] = value
    if not all(port.isdecimal() and 0 < int(port) < 65536 for port in parameters.get("port", "1").split(",")):
        raise ValueError(UNREADABLE_HOST)
    return parameters


def _tls_mode(parameters: dict[str, str], *, is_jdbc: bool) -> str | None:
    """Takes out the other ways of asking for TLS, and gives the strongest mode that any of them asks for."""
    if parameters.pop("gssencmode", "").lower() == "require":
        raise ValueError("gssencmode=require is not supported; use sslmode=verify-full")
    factory = parameters.pop("sslfactory", None)
    if "sslidentity" in parameters or factory not in (None, _JDBC_UNVERIFIED, _JDBC_SYSTEM_ROOTS):
        raise ValueError(
            "in place of sslidentity or sslfactory, name PEM files with sslrootcert, sslcert and sslkey"
        )
    asked = {}
    if sslmode := parameters.get("sslmode") or os.environ.get("PGSSLMODE"):
        asked["sslmode"] = _mode("sslmode", sslmode)
    if switch := parameters.pop("ssl", None):
        verifies = is_jdbc and "sslmode" not in parameters and factory != _JDBC_UNVERIFIED
        mode = _mode("ssl", switch)
        asked["ssl"] = "verify-full" if verifies and mode == "require" else mode
    roots = _roots(parameters)
    if roots == "system" or factory == _JDBC_SYSTEM_ROOTS:
        asked["sslrootcert"] = "verify-full"
    elif "sslrootcert" in parameters and not asked:
        asked["sslrootcert"] = "verify-ca"
    if parameters.pop("sslaccept", "accept_invalid_certs").lower() != "accept_invalid_certs":
        asked["sslaccept"] = "verify-full"
    # asyncpg has no channel binding. Verifying the certificate keeps out the same man in the middle.
    if parameters.pop("channel_binding", "").lower() == "require":
        asked["channel_binding"] = "verify-ca" if roots not in (None, "system") else "verify-full"
    off = [name for name, mode in asked.items() if mode == "disable"]
    if off and (on := [name for name in asked if name not in off]):
        raise ValueError(f"{off[0]} turns TLS off, but {on[0]} asks for it; remove one of them")
    return max(asked.values(), key=_MODES.index, default=None)


def _mode(name: str, value: str) -> str:
    if mode := _MODE_SPELLINGS.get(value.strip().lower().replace("_", "-")):
        return mode
    raise ValueError(f"{name} must be one of {', '.join(_MODES)}")


def _roots(parameters: dict[str, str]) -> str | None:
    """The trusted certificates, from wherever libpq looks for them."""
    usual = os.path.expanduser("~/.postgresql/root.crt")  # noqa: PTH111 - Path raises if there is no home
    named = parameters.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    return named or (usual if os.access(usual, os.R_OK) else None)


def _tls_context(parameters: dict[str, str]) -> ssl.SSLContext | None:
    """asyncpg builds its own from files, but cannot use the system's certificates."""
    mode, roots = parameters.get("sslmode"), _roots(parameters)
    if mode == "disable":
        return None
    for name in _FILES:
        path = parameters.get(name, "system")
        if path != "system" and not (os.access(path, os.R_OK) and Path(path).is_file()):
            raise ValueError(f"{name} names {path}, which is not a file that this user can read")
    if mode == "verify-ca" and not roots:
        raise ValueError("sslmode=verify-ca needs sslrootcert=FILE; for a public authority use verify-full")
    if mode != "verify-full" or roots not in (None, "system"):
        return None
    if unused := parameters.keys() & {"sslcrl", "ssl_min_protocol_version", "ssl_max_protocol_version"}:
        raise ValueError(f"{min(unused)} needs sslrootcert=FILE")
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    if certificate := parameters.get("sslcert") or os.environ.get("PGSSLCERT"):
        key = parameters.get("sslkey") or os.environ.get("PGSSLKEY")
        try:
            context.load_cert_chain(certificate, key, parameters.get("sslpassword", ""))
        except OSError:
            raise ValueError(TLS_FILES) from None
    return context
