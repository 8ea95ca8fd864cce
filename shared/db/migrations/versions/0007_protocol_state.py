"""Moves what a protocol keeps about a turn into a field of its own in the turn's spec."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.execute("""
        UPDATE turns SET spec = spec - '{echoes, instructions_digest, request_digest}'::text[]
            || jsonb_build_object('protocol', jsonb_build_object(
                'echoes', coalesce(spec -> 'echoes', '[]'),
                'instructions_digest', coalesce(spec ->> 'instructions_digest', ''),
                'request_digest', coalesce(spec ->> 'request_digest', '')
            ))
        WHERE spec -> 'echoes' <> '[]'
            OR spec ->> 'instructions_digest' <> '' OR spec ->> 'request_digest' <> ''
    """)
