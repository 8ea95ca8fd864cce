"""The `anabranch` command with one safeguard taken out, to show that the checks would notice."""

import sys

from sqlalchemy import text

from agent_worker.turn.recorder import TurnRecorder
from agent_worker.turn.stopping import Stop, Stopper
from anabranch.cli import main
from gateway.streaming.reader import Reader
from shared.db.rows import from_row
from shared.events import Reset
from shared.turns.state import LockedTurn


def remove_fence():
    whatever_its_state = text("""
        SELECT id, chat_id, session_id, spec, attempt, keep,
            'running' AS status, false AS abort_requested
        FROM turns WHERE id = :id
    """)
    stop = Stopper.stop

    async def unfenced(self, work):
        async with self._db.transaction() as conn:
            row = (await conn.execute(whatever_its_state, {"id": self._claim.id})).one()
            return await work(conn, from_row(row, LockedTurn))

    TurnRecorder._fenced = unfenced
    Stopper.stop = lambda self, reason: reason is Stop.FENCED or stop(self, reason)


def remove_reset():
    read = Reader.read

    async def read_without_resets(self):
        return [frame for frame in await read(self) if not isinstance(frame.event, Reset)]

    Reader.read = read_without_resets


def remove_mark():
    async def leave_unmarked(self, call):
        pass

    TurnRecorder.mark_started = leave_unmarked


def remove_continuation():
    TurnRecorder.retry_call = TurnRecorder.discard_call


REMOVALS = {
    "fence": remove_fence,
    "reset": remove_reset,
    "mark": remove_mark,
    "continuation": remove_continuation,
}
REMOVALS[sys.argv.pop(1)]()
main()
