"""Classifies errors by SQLSTATE and type: outages, which pass, and bugs and set-up faults, which do not."""

import re
import ssl

import asyncpg

from shared.db.url import TLS_FILES
from shared.model.errors import StoreDataError, StoreFaultError, StoreUnavailableError

NOT_MIGRATED = "the database schema is missing or out of date; run `tidings migrate`"
GRANT_CURE = (
    "connect as the role that owns Tidings' tables, or make the role in TIDINGS_DATABASE_URL a member of it"
    " with `GRANT owner TO role`"
)
DRIVER_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

# Each is a SQLSTATE or its class: https://www.postgresql.org/docs/current/errcodes-appendix.html
#: A full disk, a read-only server, an I/O error.
_UNWRITABLE = ("53100", "25006", "58030")
#: A deadlock or a serialization failure, a lock's timeout, an object in use.
_CONFLICT = ("40", "55P03", "55006")
#: Connections, resources, shutdowns and timeouts, the system. PgBouncer's own errors are 08P01, and Supavisor's
#: XX000. A pooler may also lose or mix up prepared statements.
_OUTAGE = ("08", "53", "57", "58", "25P03", "25P04", "XX000", "26000", "42P05")
#: Bad values, constraints, limits, and what a trigger raises.
_DATA = ("21", "22", "23", "44", "54", "P0")
#: While connecting: the login, the database, or a parameter.
_REFUSED = ("28", "3D", "42", "22", "55P02")
#: Poolers give these no SQLSTATE of their own.
_POOLER_REFUSAL = re.compile(
    "authentication failed|no such (database|user)|tenant or user not found|ssl required|unsupported startup param",
    re.IGNORECASE,
)


class UnwritableError(StoreUnavailableError):
    """Reads may work all the while."""


class ContentionError(StoreUnavailableError):
    """The statement conflicted with another, and changed nothing."""


class RefusedConnectionError(StoreUnavailableError):
    """It stops a process from starting. One that is running waits, as it does in any outage."""


def statement_failure(error: BaseException) -> StoreUnavailableError:
    state, text = sqlstate(error), _first_line(error)
    if state.startswith(_UNWRITABLE):
        remedy = "Make it writable, or point TIDINGS_DATABASE_URL at the primary"
        return UnwritableError(
            f"PostgreSQL cannot write: {text}. {remedy if state == '25006' else 'Check its disk, and free some space'}"
        )
    if state.startswith(_CONFLICT) or isinstance(error, asyncpg.InvalidCachedStatementError):
        return ContentionError(f"PostgreSQL rolled a statement back: {text}")
    if state.startswith(_DATA):
        # Its text may quote a value.
        where = getattr(error, "constraint_name", None) or getattr(error, "table_name", None)
        return StoreDataError(
            f"PostgreSQL refused a value: {type(error).__name__}{f' in {where}' if where else ''}"
        )
    if isinstance(error, asyncpg.UndefinedTableError | asyncpg.UndefinedColumnError):
        return StoreFaultError(NOT_MIGRATED)
    if isinstance(error, asyncpg.InsufficientPrivilegeError):
        return StoreFaultError(f"PostgreSQL refused a statement: {text}; {GRANT_CURE}")
    # asyncpg has one type for a closed connection and for a wrong number of arguments.
    is_misuse = isinstance(error, asyncpg.InterfaceError) and "argument" in text
    if is_misuse or (state and not state.startswith(_OUTAGE)):
        return StoreFaultError(f"PostgreSQL refused a statement: {text}")
    return _outage(error)


def connection_failure(error: BaseException) -> StoreUnavailableError:
    text, remedy = _first_line(error), ""
    if isinstance(error, ssl.SSLCertVerificationError):
        text = f"its certificate is not trusted ({error.verify_message})"
        remedy = ": use the host name in the certificate, and give its authority as sslrootcert=FILE"
    elif isinstance(error, ssl.SSLError) and re.search("PEM|X509", text):
        remedy = f": {TLS_FILES}"
    elif "rejected SSL upgrade" in text:
        text, remedy = "the server offers no TLS", ", which asks for it, or turn on `ssl` in the server"
    elif "startup parameter: search_path" in text:
        remedy = ": behind a pooler, name the schema with `ALTER ROLE … SET search_path` and not in the URL"
    elif not (
        sqlstate(error).startswith(_REFUSED) or _POOLER_REFUSAL.search(text) or isinstance(error, ValueError)
    ):
        return _outage(error)
    return RefusedConnectionError(f"cannot connect to PostgreSQL: {text}; check TIDINGS_DATABASE_URL{remedy}")


def sqlstate(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""


def _outage(error: BaseException) -> StoreUnavailableError:
    if isinstance(error, TimeoutError):
        return StoreUnavailableError("PostgreSQL did not answer in time")
    return StoreUnavailableError(f"PostgreSQL is unavailable: {_first_line(error)}")


def _first_line(error: BaseException) -> str:
    """Later lines may quote a row."""
    return str(error).partition("\n")[0] or type(error).__name__
