"""Serves the component as one script: its words, zones and styles as constants, then its source files."""

import json
from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, Request, Response

from gateway.public import preferences
from gateway.public.pages.language import read_texts
from gateway.public.preferences.quiet_hours import USUAL_ZONES

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).parent
#: Each uses only those before it.
_SOURCES = ("dom.js", "token.js", "session.js", "retry.js", "list.js", "preferences.js", "element.js")
#: Of the preference page's texts, by the start of their keys.
_SHARED_TEXTS = (
    "channel_",
    "quiet_",
    "everything",
    "required",
    "save",
    "time_zone",
    "default_zone",
    "bad_hours",
)
_HEADERS = {
    "Cache-Control": "public, max-age=300",
    "Access-Control-Allow-Origin": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
    "X-Content-Type-Options": "nosniff",
}


@router.api_route("/inbox.js", methods=["GET", "HEAD"])
async def inbox_script(request: Request) -> Response:
    script, etag = _script(request.app.state.runtime.delivery_settings.time_zone)
    headers = _HEADERS | {"ETag": etag}
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(script, headers=headers, media_type="text/javascript")


@cache
def _script(default_zone: str) -> tuple[bytes, str]:
    """With its ETag."""
    shared = read_texts(Path(preferences.__file__).parent)
    texts = {
        language: {key: text for key, text in shared[language].items() if key.startswith(_SHARED_TEXTS)} | own
        for language, own in read_texts(_FOLDER).items()
    }
    constants = {
        "TEXTS": texts,
        "ZONES": USUAL_ZONES,
        "DEFAULT_ZONE": default_zone,
        "STYLES": _read("styles.css"),
    }
    parts = [f"const {name} = {json.dumps(value, ensure_ascii=False)};" for name, value in constants.items()]
    # In strict mode, the block keeps every name out of the page's globals.
    script = "\n".join(['"use strict";', "{", *parts, *map(_read, _SOURCES), "}\n"]).encode()
    return script, f'"{sha256(script).hexdigest()[:32]}"'


def _read(name: str) -> str:
    return (_FOLDER / name).read_text("utf-8")
