"""What the commands that call a gateway do with a refusal, or with no reply."""

from typing import Annotated, Any

import typer
from typer import Option

from shared.model.errors import SetupError
from tidings.commands.options import Exit
from tidings.terminal import escaped, escaped_json, warn
lazy from tidings.client.gateway import Gateway, NoAnswerError

ReplyAsJson = Annotated[bool, Option("--json", help="Print the gateway's reply as JSON.")]

_EXIT_OF_PROBLEM = dict.fromkeys((400, 409, 413, 422), Exit.REFUSED) | {404: Exit.NOT_FOUND}


def post(gateway: Gateway, path: str, body: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """The body must have its id, so that a call whose answer is lost can be repeated safely."""
    try:
        return gateway.call("POST", path, body)
    except (NoAnswerError, KeyboardInterrupt) as error:
        advice = f"It may have been accepted; repeating with --id {escaped(body['id'])} is safe."
        raise SetupError(f"{str(error) or 'interrupted'}\n{advice}") from None


def check_reply(code: int, body: dict[str, Any], keys: set[str], as_json: bool) -> dict[str, Any]:
    """Exits with an error unless it is an answer with these keys."""
    if code not in (200, 202, 424) or not keys <= body.keys():
        if as_json:
            typer.echo(escaped_json(body))
        warn(f"tidings: {body.get('detail', 'an unexpected reply')} (HTTP {code})")
        raise typer.Exit(_EXIT_OF_PROBLEM.get(code, Exit.UNAVAILABLE))
    if body.get("repeated") and "id" in keys:
        warn("This id was already known, so nothing was sent again.")
    return body
