"""Adds the SQL functions through which a turn is accepted, claimed, recorded and ended.

This is the release's last migration, since the functions use the tables of all the others.
"""

from alembic import op

from shared.db.sql_functions import create_functions

revision = "0099"
down_revision = "0017"


def upgrade() -> None:
    create_functions("standing_memories.sql", "queue_chats.sql")
    create_functions("quota_usage.sql", "spent_budget.sql", "allowed_models.sql", "refuse_call.sql")
    create_functions("append_messages.sql", "close_call.sql", "load_path.sql", "store_recipes.sql")
    create_functions("lock_chat.sql", "wake_parent.sql")
    create_functions("start_attempt.sql", "claim_turn.sql", "record_step.sql", "end_turn.sql")
    create_functions("create_chat.sql", "activate_path.sql", "measure_path.sql")
    create_functions(
        "see_user.sql", "inherited_spec.sql", "usable_agent.sql", "choose_agent.sql", "accept_turn.sql"
    )
    create_functions("has_text.sql", "find_message.sql", "match_list.sql")
    create_functions("turns_for_question.sql", "find_ended_turn.sql")
    create_functions("is_event_wanted.sql", "emit_event.sql", "announce_budgets.sql")
    create_functions("announce_turn.sql", "announce_chat.sql", "announce_spending.sql", "announce_job.sql")
    _emit_events_by_triggers()


def _emit_events_by_triggers() -> None:
    turn_has_news = (
        "OLD.ended_at IS NULL AND (NEW.ended_at, NEW.waiting_for, NEW.question_id) "
        "IS DISTINCT FROM (OLD.ended_at, OLD.waiting_for, OLD.question_id)"
    )
    for name, changes, condition, function in (
        ("announce_new_turn", "INSERT ON turns", "true", "announce_turn_v1"),
        ("announce_turn", "UPDATE ON turns", turn_has_news, "announce_turn_v1"),
        ("announce_chat", "INSERT OR UPDATE OR DELETE ON chats", "true", "announce_chat_v1"),
        ("announce_spending", "INSERT OR UPDATE ON spending", "NOT NEW.whole_org", "announce_spending_v1"),
        ("announce_job", "INSERT OR UPDATE OF status, progress OR DELETE ON jobs", "true", "announce_job_v1"),
    ):
        # They run at the commit, so that a feed which opens during a long transaction gets its events.
        op.execute(
            f"CREATE CONSTRAINT TRIGGER {name} AFTER {changes} INITIALLY DEFERRED "
            f"FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {function}()"
        )
