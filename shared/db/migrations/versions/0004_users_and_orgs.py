"""Makes users and organisations rows, and checks each new row's owner. See `shared/db/owner_check.py`."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ORG_OF_USER = (
    "CASE WHEN strpos(user_id, chr(31)) > 1 THEN split_part(user_id, chr(31), 1) ELSE NULL::text END"
)

# The tables whose rows show that their owner was seen, each with its column of owner keys.
_OWNED = {
    "api_keys": "user_id",
    "attachments": "user_id",
    "chats": "user_id",
    "jobs": "user_id",
    "note_owners": "owner",
    "notes": "owner",
    "shares": "user_id",
    "turns": "user_id",
}

_OWNER_LOCK = """
    CREATE FUNCTION owner_lock(owner_key text) RETURNS bigint LANGUAGE sql IMMUTABLE
    AS 'SELECT hashtextextended(owner_key, 1)'
"""

# `began` is null for background work. Such work is taken to be as old as its owner's row, or ten minutes.
# The lock is never waited for: the caller may hold a chat's lock, which a move would wait for in turn.
_ADMIT_OWNER = """
    CREATE FUNCTION admit_owner(owner_key text, began timestamptz, adds_rows boolean) RETURNS void
    LANGUAGE plpgsql SET enable_seqscan = off AS $$
    DECLARE
        org_key text := CASE
            WHEN strpos(owner_key, chr(31)) > 1 THEN split_part(owner_key, chr(31), 1) || chr(31)
        END;
        each_key text;
        seen_at timestamptz;
    BEGIN
        FOREACH each_key IN ARRAY ARRAY[org_key, nullif(owner_key, org_key)] LOOP
            -- The empty key is everyone's.
            CONTINUE WHEN coalesce(each_key, '') = '';
            IF NOT pg_try_advisory_xact_lock_shared(owner_lock(each_key)) THEN
                RAISE 'The owner is being moved or erased.' USING ERRCODE = 'AN002';
            END IF;
            IF each_key = org_key THEN
                SELECT created_at INTO seen_at FROM orgs WHERE owner = each_key;
            ELSE
                SELECT created_at INTO seen_at FROM users WHERE user_id = each_key;
            END IF;
            IF EXISTS (
                SELECT FROM removals WHERE owner_hash = sha256(convert_to(each_key, 'UTF8'))
                    AND coalesce(removed_at, 'infinity')
                        > coalesce(began, greatest(seen_at, now() - interval '10 minutes'))
            ) THEN
                RAISE 'The owner was erased or moved.' USING ERRCODE = 'AN001';
            END IF;
            CONTINUE WHEN seen_at IS NOT NULL OR NOT adds_rows;
            IF each_key = org_key THEN
                INSERT INTO orgs (owner) VALUES (each_key) ON CONFLICT DO NOTHING;
            ELSE
                INSERT INTO users (user_id) VALUES (each_key) ON CONFLICT DO NOTHING;
            END IF;
        END LOOP;
    END $$
"""

# Its arguments are the column of owner keys, and whether a row makes its owner known.
# The caller is checked too, who may be an admin. So is their API key, since a request can begin after a move
# has noted its time and before it commits.
_CHECK_OWNER = """
    CREATE FUNCTION check_owner() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
    DECLARE
        setting text := nullif(current_setting('anabranch.request', true), '');
        request jsonb;
        began timestamptz;
        caller_hash bytea;
        owner_key text;
    BEGIN
        IF setting = 'unchecked' THEN
            RETURN NULL;
        END IF;
        request := setting;
        began := now() - make_interval(secs => CAST(request ->> 'age' AS float8));
        caller_hash := sha256(convert_to(request ->> 'user_id', 'UTF8'));
        IF TG_ARGV[0] = 'owner' THEN
            owner_key := NEW.owner;
        ELSE
            owner_key := NEW.user_id;
        END IF;
        PERFORM admit_owner(owner_key, began, CAST(TG_ARGV[1] AS boolean));
        IF EXISTS (SELECT FROM users WHERE user_id = request ->> 'user_id' AND disabled) THEN
            RAISE 'The caller is disabled.' USING ERRCODE = 'AN003';
        END IF;
        IF EXISTS (
            SELECT FROM removals WHERE owner_hash = caller_hash AND coalesce(removed_at, 'infinity') > began
        ) OR request ->> 'key_id' IS NOT NULL AND NOT EXISTS (
            SELECT FROM api_keys WHERE id = request ->> 'key_id' AND user_id = request ->> 'user_id'
        ) THEN
            RAISE 'The caller was erased or moved, or their key was revoked.' USING ERRCODE = 'AN001';
        END IF;
        RETURN NULL;
    END $$
"""

# A call to a provider is billed whoever it was for. As after an erasure, the row of a removed user names
# only their organisation, and that of a removed organisation nobody.
_CHECK_PAYER = """
    CREATE FUNCTION check_payer() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        WHILE NEW.user_id IS NOT NULL LOOP
            BEGIN
                PERFORM admit_owner(NEW.user_id, NULL, true);
                EXIT;
            EXCEPTION WHEN SQLSTATE 'AN001' THEN
                NEW.user_id := CASE WHEN strpos(NEW.user_id, chr(31)) BETWEEN 2 AND length(NEW.user_id) - 1
                    THEN split_part(NEW.user_id, chr(31), 1) || chr(31) END;
            END;
        END LOOP;
        RETURN NEW;
    END $$
"""


def upgrade() -> None:
    _add_tables()
    _add_triggers()
    _fill_tables()


def _add_tables() -> None:
    def created_at() -> sa.Column[object]:
        return sa.Column(
            "created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()
        )

    op.create_table(
        "users",
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("org", sa.Text, sa.Computed(_ORG_OF_USER, persisted=True)),
        created_at(),
        sa.Column("disabled", sa.Boolean, nullable=False, server_default="false"),
        sa.Column("groups", sa.ARRAY(sa.Text), nullable=False, server_default="{}"),
        sa.Column("last_seen_at", sa.DateTime(timezone=True)),
    )
    op.create_index("users_by_org", "users", ["org", "user_id"], postgresql_where="org IS NOT NULL")
    op.create_table(
        "orgs",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("org", sa.Text, sa.Computed("split_part(owner, chr(31), 1)", persisted=True), unique=True),
        created_at(),
        sa.Column("retention_days", sa.Float),
        sa.Column("public_shares", sa.Boolean, nullable=False, server_default="true"),
        sa.Column("support_access", sa.Boolean, nullable=False, server_default="false"),
    )
    op.create_table(
        "removals",
        sa.Column("owner_hash", sa.LargeBinary, primary_key=True),
        sa.Column("removed_at", sa.DateTime(timezone=True)),
    )


def _add_triggers() -> None:
    for function in (_OWNER_LOCK, _ADMIT_OWNER, _CHECK_OWNER, _CHECK_PAYER):
        op.execute(function)
    trigger = (
        "CREATE TRIGGER check_owner AFTER INSERT ON {} FOR EACH ROW EXECUTE FUNCTION check_owner({}, {})"
    )
    for table, column in _OWNED.items():
        op.execute(trigger.format(table, f"'{column}'", "true"))
    # Limits may be set for someone who has not been seen yet.
    op.execute(trigger.format("allowances", "'owner'", "false"))
    # Every change to a note begins with an update of this row, and a new revision has no owner of its own.
    op.execute("""
        CREATE TRIGGER check_owner_of_change AFTER UPDATE ON note_owners FOR EACH ROW
        WHEN (current_setting('anabranch.request', true) <> '') EXECUTE FUNCTION check_owner('owner', true)
    """)
    # A turn's calls need no check: they are opened only while it runs, and a removal ends it or waits for it.
    op.execute("""
        CREATE TRIGGER check_owner BEFORE INSERT ON ledger FOR EACH ROW
        WHEN (NEW.turn_id IS NULL AND NEW.status = 'started') EXECUTE FUNCTION check_payer()
    """)


def _fill_tables() -> None:
    oldest = " UNION ALL ".join(
        [
            *(
                f"SELECT user_id, min(created_at) FROM {table} GROUP BY user_id"
                for table in ("api_keys", "attachments", "chats", "jobs", "ledger")
            ),
            "SELECT owner, now() FROM note_owners",
        ]
    )
    op.execute(f"""
        WITH seen (owner_key, at) AS ({oldest}), added AS (
            INSERT INTO users (user_id, created_at)
            SELECT owner_key, min(at) FROM seen
            WHERE owner_key <> '' AND strpos(owner_key, chr(31)) <> length(owner_key) GROUP BY 1
        )
        INSERT INTO orgs (owner, created_at)
        SELECT split_part(owner_key, chr(31), 1) || chr(31), min(at) FROM seen
        WHERE strpos(owner_key, chr(31)) > 1 GROUP BY 1
    """)
    op.execute("""
        UPDATE users SET last_seen_at = newest.at
        FROM (SELECT user_id, max(created_at) AS at FROM turns GROUP BY user_id) newest
        WHERE newest.user_id = users.user_id
    """)
