"""The statements on the way to a turn's first token. The usual turn takes two: one accepts it, one claims it.

They alone are written as SQL and run straight on asyncpg, since SQLAlchemy's work for each would add up to
a fifth of the wait. Those that take a connection share its transaction.
"""

from shared.turns.first_token.accepting import (
    Admission,
    ChatRow,
    NewTurn,
    add_turn,
    add_usual_turn,
    admit,
    create_chat,
    lock_chat,
    read_admission,
    user_transaction,
)
from shared.turns.first_token.claiming import (
    CallCheck,
    Claim,
    ModelTerms,
    OpenedRow,
    claim,
    open_ledger_row,
    read_path,
)

__all__ = [
    "Admission",
    "CallCheck",
    "ChatRow",
    "Claim",
    "ModelTerms",
    "NewTurn",
    "OpenedRow",
    "add_turn",
    "add_usual_turn",
    "admit",
    "claim",
    "create_chat",
    "lock_chat",
    "open_ledger_row",
    "read_admission",
    "read_path",
    "user_transaction",
]
