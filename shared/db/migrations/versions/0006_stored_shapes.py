"""Gives a protocol's state its own field in a turn's spec, and a client's result the form of any other."""

from alembic import op

revision = "0006"
down_revision = "0005"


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
    op.execute("""
        UPDATE call_states SET decision = jsonb_build_object('result', jsonb_build_object(
            'content', decision -> 'result', 'is_error', coalesce(decision -> 'is_error', 'false')
        ))
        WHERE jsonb_typeof(decision -> 'result') = 'string'
    """)
