"""Finds the items of a JSON array without keeping them decoded, which takes many times the memory."""

import codecs
import json
import re

from shared.model.intake import MAX_ARRAY_LENGTH, decoder_for, json_errors

_SPACE = re.compile(r"[ \t\n\r]*")
_ARRAY = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff|[\0 \t\n\r])*+\[")
_BLOCK = 256 * 1024


def is_array(body: bytes) -> bool:
    return _ARRAY.match(body) is not None


def split_array(body: bytes) -> list[bytes]:
    """Each item's JSON in UTF-8, up to the first one too many. Raises MalformedBodyError, as `decode_json` does."""
    # The hooks drop each value. An integer is read, since one with too many digits is a fault of the body.
    decoder = decoder_for(body, object_pairs_hook=len, parse_float=len)
    with json_errors():
        body = _as_utf8(body)
        try:
            # One byte for each character, whatever the text holds, and positions are those of the bytes.
            spans = _spans(body.decode("latin-1"), decoder)
        except json.JSONDecodeError as error:
            before = body[: error.pos].decode(errors="replace")
            raise json.JSONDecodeError(error.msg, before, len(before)) from None
    return [body[start:end] for start, end in spans]


def _as_utf8(body: bytes) -> bytes:
    encoding = json.detect_encoding(body)
    if encoding == "utf-8" and body.isascii():
        return body
    blocks = (body[start : start + _BLOCK] for start in range(0, len(body), _BLOCK))
    try:
        texts = codecs.iterdecode(blocks, encoding, "surrogatepass")
        return b"".join(text.encode(errors="surrogatepass") for text in texts)
    except UnicodeDecodeError:
        # For the position in the whole body.
        body.decode(encoding, "surrogatepass")
        raise


def _spans(text: str, decoder: json.JSONDecoder) -> list[tuple[int, int]]:
    def after_space(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    position = after_space(0)
    if not text.startswith("[", position):
        raise json.JSONDecodeError("Expecting value", text, position)
    spans: list[tuple[int, int]] = []
    position = after_space(position + 1)
    while not text.startswith("]", position):
        if spans:
            if not text.startswith(",", position):
                raise json.JSONDecodeError("Expecting ',' delimiter", text, position)
            position = after_space(position + 1)
        spans.append((position, decoder.raw_decode(text, position)[1]))
        if len(spans) > MAX_ARRAY_LENGTH:
            return spans
        position = after_space(spans[-1][1])
    if (position := after_space(position + 1)) < len(text):
        raise json.JSONDecodeError("Extra data", text, position)
    return spans
