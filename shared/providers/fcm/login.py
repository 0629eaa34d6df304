"""Access tokens for a Google service account. Slow to import, so only a configured provider imports it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import BaseModel, Field, ValidationError
from yarl import URL

from shared.channels.settings import BaseUrl
from shared.model.errors import SetupError
from shared.model.outcome import Outcome
from shared.net.http import CallFailedError, Pool
from shared.providers.http_provider import FORM

_SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_EXPIRY_MARGIN_SECONDS = 60
_LOGIN_SECONDS = 10


class _ServiceAccount(BaseModel):
    project_id: str = Field(pattern=r"^[\w.:-]+$")
    client_email: str
    private_key: str
    token_uri: BaseUrl = "https://oauth2.googleapis.com/token"


class GoogleLogin:
    def __init__(self, credentials: str, http: Pool) -> None:
        """`credentials` is a service account's JSON, or the path of its file."""
        self._service_account = _read_service_account(credentials)
        self._key = _read_key(self._service_account.private_key)
        self._http = http
        self.project_id = self._service_account.project_id
        self.last_token = ""
        self._valid_until = 0.0
        self._renewal: asyncio.Task[Outcome | None] | None = None

    async def token(self, *, refused: str | None = None) -> str:
        """A cached token, or a new one if that has expired or was just `refused`."""
        if refused == self.last_token:
            self._valid_until = 0.0
        if time.monotonic() >= self._valid_until:
            # All waiting sends share one login, and it outlives any of them that is cancelled.
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            if failure := await asyncio.shield(self._renewal):
                detail = f"Google's login failed: {failure.detail}"
                raise CallFailedError(
                    replace(failure, detail=detail, account_wide=True, may_have_arrived=False)
                )
        return self.last_token

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> Outcome | None:
        now, token_uri = int(time.time()), self._service_account.token_uri
        issuer = self._service_account.client_email
        claims = {"iss": issuer, "scope": _SCOPE, "aud": token_uri, "iat": now, "exp": now + 3600}
        assertion = jwt.encode(claims, self._key, "RS256")
        form = urlencode({"grant_type": _GRANT, "assertion": assertion}).encode()
        try:
            async with asyncio.timeout(_LOGIN_SECONDS):
                reply = await self._http.request("POST", URL(token_uri), FORM, form, repeatable=True)
        except CallFailedError as error:
            return error.outcome
        except TimeoutError:
            return Outcome.transient("no answer in time")
        match reply.json():
            case {"access_token": str(token), "expires_in": int(seconds)} if reply.ok and token.isprintable():
                self.last_token = token
                self._valid_until = time.monotonic() + min(seconds, 3600) - _EXPIRY_MARGIN_SECONDS
                return None
            case {"error": str(code), **rest} if reply.status in (400, 401, 403):
                cause = f"{code} {rest.get('error_description', '')}".replace(assertion, "")
                return Outcome.misconfigured(f"{cause} (check TIDINGS_FCM_CREDENTIALS)")
        return reply.failure("no access token")  # the body is not quoted, as it may hold one


def _read_service_account(credentials: str) -> _ServiceAccount:
    try:
        if not credentials.startswith("{"):
            credentials = Path(credentials).expanduser().read_text("utf-8-sig")
        return _ServiceAccount.model_validate_json(credentials)
    except OSError as error:
        cause = f"is not JSON, nor a file's path: {error.strerror}"
    except ValidationError, UnicodeDecodeError:
        cause = "must be a service account's JSON, with project_id, client_email and private_key"
    raise SetupError(f"TIDINGS_FCM_CREDENTIALS: {cause}")


def _read_key(pem: str) -> jwt.Key:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := load_pem_private_key(pem.encode(), None), RSAPrivateKey):
            return jwt.Key.load(key, "RS256")
    raise SetupError("TIDINGS_FCM_CREDENTIALS: its private_key is not an RSA key in PEM form")
