"""Adds the SQL functions through which a turn is accepted, claimed, recorded and ended.

This is the release's last migration, since the functions use the tables of all the others.
"""

from shared.db.sql_functions import create_functions

revision = "0099"
down_revision = "0012"


def upgrade() -> None:
    create_functions("quota_usage.sql", "spent_budget.sql", "allowed_models.sql", "refuse_call.sql")
    create_functions("append_messages.sql", "close_call.sql", "load_path.sql", "store_recipes.sql")
    create_functions("start_attempt.sql", "claim_turn.sql", "record_step.sql", "end_turn.sql")
    create_functions("create_chat.sql", "activate_path.sql", "measure_path.sql")
    create_functions(
        "see_user.sql", "inherited_spec.sql", "usable_agent.sql", "choose_agent.sql", "accept_turn.sql"
    )
    create_functions("has_text.sql", "find_message.sql", "match_list.sql")
    create_functions("turns_for_question.sql", "find_ended_turn.sql")
