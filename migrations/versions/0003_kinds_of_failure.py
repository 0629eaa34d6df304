"""Dead letters are grouped by destination and kind of failure."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

NAME = sa.Text(collation="C")
OLD_CAUSE = r"""left(regexp_replace(coalesce(error, ''), '\S+@\S+|[-\w]*\d[-\w]{5,}', '*', 'g'), 160)"""

#: An address, a URL, a note in square brackets, a labelled id, or a word with a digit in it.
VARIABLE = (
    r"\S+@\S+|\w+://\S+|\[[^][]{3,}\d[^][]*\]"
    r"|(?:(?:\m(?:request|trace|queue|session|correlation)[-_ ]?id|\mref(?:erence)?) ?[:=#]? ?"
    r"""|(?:\m|_)(?:id|nonce) ?[:=#] ?)["']?\m[-\w]+["']?"""
    r"|[-\w.:+/=]*\d[-\w.:+/=]*"
)
DATE_WORD = (
    r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|(?:Jan|Febr?)(?:uary)?|Mar(?:ch)?|Apr(?:il)?"
    r"|May|June?|July?|Aug(?:ust)?|(?:Sept?|Nov|Dec)(?:ember)?|Oct(?:ober)?|[AP]M|UTC|GMT"
)
UNIT = r"(?:second|minute|hour|day|time|attempt|request|message)s?"
#: What is left of a date, an amount or a list of ids once each of its numbers is a `*`.
VARIABLE_RUN = rf"(?:\m(?:{DATE_WORD})[ ,]+)*\*(?:[ ,;]*(?:\*|(?:{DATE_WORD}|{UNIT})\M))*"
JSON_TEXT = r'" *:[[ ]*"((?:[^"\\]|\\.)+)'
JSON_ERROR = f'(?i)"(?:error|error_?code|code|title){JSON_TEXT}'
JSON_MESSAGE = rf'(?i)"(?:\w*message|msg|detail|\w*description|reason|errors){JSON_TEXT}'

# A server that is down or busy may say anything, so only its codes count. The words of a refusal tell its kind.
FAILURE_KIND = rf"""
CREATE FUNCTION failure_kind(error text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $function$
DECLARE
    words text COLLATE "C" := regexp_replace(
        split_part(coalesce(error, ''), '; last reply: ', 1), 'the outcome is unknown: .*', 'the outcome is unknown'
    );
    codes text := '';
BEGIN
    IF words ~ '^HTTP (?:5\d\d|408|429)' THEN
        RETURN left(words, 8);
    ELSIF words ~ '^HTTP \d\d\d' THEN
        codes := left(words, 9);
        words := ltrim(substr(words, 10));
        IF words ~* '^[^{{[]*<(?:[!?]|(?:html|head|body|title|h1|p|div)[ >])' THEN
            words := '';
        ELSIF words ~ '^[{{[]' THEN
            words := concat_ws(': ', substring(words FROM '{JSON_ERROR}'), substring(words FROM '{JSON_MESSAGE}'));
        END IF;
    ELSIF words ~ '^[45]\d\d ' THEN
        codes := substring(words FROM '^\d+(?: #?[245]\.\d{{1,3}}\.\d{{1,3}})?');
        IF codes LIKE '4__ %' THEN
            RETURN codes;
        END IF;
        words := substr(words, length(codes) + 1);
    END IF;
    words := regexp_replace(words, $pattern${VARIABLE}$pattern$, '*', 'gi');
    words := regexp_replace(words, $pattern${VARIABLE_RUN}$pattern$, '*', 'g');
    RETURN btrim(left(regexp_replace(codes || ' ' || words, '\s+', ' ', 'g'), 160), ': ');
END $function$
"""

# The contact of the latest failure. The body is not parsed, since PostgreSQL refuses JSON that holds \u0000:
# the contacts are the first objects in it, and a quote inside a string is escaped. Only a URL's origin is kept.
DESTINATION = """(
    SELECT part[1] || part[2] FROM (
        SELECT contact FROM attempts WHERE key = failed.key AND channel = failed.channel
            AND outcome IN ('transient', 'permanent', 'suppressed')
        ORDER BY epoch DESC, outcome = 'suppressed', at DESC LIMIT 1
    ) latest, notifications n, regexp_match(
        split_part(split_part(n.body, '"value":"', contact + 2), '"', 1), '^(https?://)(?:[^/]*@)?([^/?#@]+)'
    ) AS part
    WHERE n.key = failed.key
)"""
LACKS_DESTINATION = "destination IS NULL AND channel IN ('webhook', 'slack', 'discord', 'teams')"


def upgrade() -> None:
    op.drop_column("dead_letters", "cause")
    _run(f"UPDATE dead_letters failed SET destination = {DESTINATION} WHERE {LACKS_DESTINATION}")
    # One whose last try has failed becomes a letter without another call.
    _run(
        f"UPDATE states failed SET destination = {DESTINATION} WHERE status = 'retrying' AND {LACKS_DESTINATION}"
    )
    _run(FAILURE_KIND)
    op.add_column("dead_letters", _cause("failure_kind(error)"))


def downgrade() -> None:
    op.drop_column("dead_letters", "cause")
    op.execute("DROP FUNCTION failure_kind")
    op.add_column("dead_letters", _cause(OLD_CAUSE))


def _cause(expression: str) -> sa.Column[str]:
    return sa.Column("cause", NAME, sa.Computed(expression, persisted=True))


def _run(statement: str) -> None:
    """SQLAlchemy would read the `:name` in a pattern as a parameter."""
    op.execute(statement.replace(":", r"\:"))
