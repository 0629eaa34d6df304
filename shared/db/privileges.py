"""Who may use our tables. Default privileges can open each new one to others, as Supabase's do to its Data API.

Plain SQL, since it reads the system catalogs and runs in a DO block.
"""

from shared.db.database import Database
from shared.db.schema import metadata

_TABLES = f"unnest('{{{','.join([*metadata.tables, 'alembic_version'])}}}'::text[])"

# The schema may be shared with other programs, so ours are found from our tables: their sequences, and the
# functions of their generated columns.
_GRANTS_TO_OTHERS = f"""
WITH tables AS (
    SELECT c.* FROM {_TABLES} AS name JOIN pg_class c ON c.oid = to_regclass(name)
), objects (object, owner, acl) AS (
    SELECT 'TABLE ' || oid::regclass::text, relowner, relacl FROM tables
    UNION ALL
    SELECT 'TABLE ' || t.oid::regclass::text, relowner, attacl FROM tables t JOIN pg_attribute ON attrelid = t.oid
    WHERE NOT attisdropped
    UNION ALL
    SELECT 'SEQUENCE ' || s.oid::regclass::text, s.relowner, s.relacl
    FROM tables t
    JOIN pg_depend ON (classid, refclassid, refobjid) = ('pg_class'::regclass, 'pg_class'::regclass, t.oid)
    JOIN pg_class s ON s.oid = objid AND s.relkind = 'S'
    UNION ALL
    SELECT 'FUNCTION ' || p.oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
    FROM tables t JOIN pg_depend ON refclassid = 'pg_proc'::regclass
        AND objid IN (SELECT t.oid UNION SELECT oid FROM pg_attrdef WHERE adrelid = t.oid)
    JOIN pg_proc p ON (p.oid, proowner, pronamespace) = (refobjid, relowner, relnamespace)
)
SELECT DISTINCT object, owner, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
FROM objects, aclexplode(acl) WHERE grantee <> owner
"""

#: The roles, other than the owner, that may use a table.
ROLES_WITH_ACCESS = f"SELECT DISTINCT grantee FROM ({_GRANTS_TO_OTHERS}) g WHERE object ~ '^TABLE' ORDER BY 1"

CLOSE_TO_OTHERS = f"""
DO $$ DECLARE given record; BEGIN
    FOR given IN {_GRANTS_TO_OTHERS} LOOP
        -- REVOKE itself would only warn.
        IF NOT pg_has_role(given.owner, 'USAGE') THEN
            RAISE insufficient_privilege USING MESSAGE = 'only ' || given.owner::regrole::text
                || ' can close ' || lower(given.object) || ' to other roles';
        END IF;
        EXECUTE 'REVOKE ALL ON ' || given.object || ' FROM ' || given.grantee || ' CASCADE';
    END LOOP;
END $$
"""

_MISSING = f"""
SELECT DISTINCT name FROM {_TABLES} AS name, unnest('{{SELECT,INSERT,UPDATE,DELETE}}'::text[]) AS privilege
WHERE NOT has_table_privilege(name, privilege) AND name <> 'alembic_version' ORDER BY 1
"""


async def roles_with_access(database: Database) -> list[str]:
    return [role for (role,) in await database.fetch(ROLES_WITH_ACCESS)]


async def tables_denied(database: Database) -> list[str]:
    """Those that the connected role cannot both read and write."""
    return [name for (name,) in await database.fetch(_MISSING)]
