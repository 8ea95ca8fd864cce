"""Prepares the usage ledger's rows for an attempt's model calls. The recorder commits them with its steps."""

import math
from dataclasses import replace
from uuid import uuid4

from agent_worker.agent.model_call import ModelCall
from agent_worker.turn.claim import Claim, Claimer
from agent_worker.turn.steps import OpeningCall
from shared import ledger
from shared.chats import Outcome, Usage
from shared.turns.ending import Answer

# How far the claim's estimate of a prompt may be off. It is billed only if the worker dies in the call.
_FAIR_ESTIMATE = 0.2


class Billing:
    """Follows each model call's ledger row from its opening, with an estimate, to its final usage."""

    def __init__(self, claim: Claim, claimer: Claimer, answer: Answer) -> None:
        self._claim, self._claimer, self._answer = claim, claimer, answer
        # The row that the claim has opened, until a model call uses it or it is withdrawn.
        self.spare_row = claim.ledger_row
        # The model call that is under way, and its row.
        self.open: tuple[ModelCall, OpeningCall] | None = None
        # The final usage of the last model call, until it is committed.
        self.closing: ledger.ClosedCall | None = None

    def row_for(self, call: ModelCall, agent: str) -> OpeningCall:
        tokens = call.estimate_prompt()
        return OpeningCall(
            id=uuid4(),
            round=call.round,
            purpose=call.purpose,
            model=call.model.name,
            own_model=call.model.settings.is_own,
            agent=agent,
            **self._answer.spec.version_columns(agent),
            prompt_tokens=tokens,
            cost=ledger.cost_of(Usage(prompt_tokens=tokens), call.model.settings.prices),
        )

    def take_spare_row(self, call: ModelCall, row: OpeningCall) -> bool:
        """Gives `row` the id of the spare row, if that is for this call and its token estimate is close."""
        claim, spec = self._claim, self._claim.spec
        first_call = (1, "answer", spec.model, spec.agent)
        if not self.spare_row or (row.round, row.purpose, row.model, row.agent) != first_call:
            return False
        if math.isclose(claim.ledger_row_tokens, row.prompt_tokens, rel_tol=_FAIR_ESTIMATE):
            row.id, self.spare_row = self.spare_row, None
            return True
        # This improves the estimates of later claims. What a caller has added is no guide to those.
        if not (spec.tools or spec.instructions or spec.output_schema or claim.system):
            pin = self._answer.spec.pins[0]
            self._claimer.preamble_tokens[pin.preamble_key] = call.estimate_preamble() - pin.added_tokens
        return False

    def close(self, status: Outcome) -> None:
        """Adds the open model call to the answer's calls, and buffers its final usage for the next commit."""
        assert self.open
        (call, row), self.open = self.open, None
        usage = call.usage()
        self.closing = ledger.ClosedCall(
            id=row.id,
            user_id=self._claim.user_id,
            agent=row.agent,
            agent_source=row.agent_source,
            model=row.model,
            own_model=row.own_model,
            round=row.round,
            purpose=row.purpose,
            status=status,
            usage=replace(usage, cost=ledger.cost_of(usage, call.model.settings.prices)),
            **call.times_ms(),
        )
        self._answer.model_calls.append(self.closing)

    def note_committed(self, is_closed: bool) -> None:
        """Drops the buffered usage, and counts it in the metrics if this commit is what closed its row."""
        if self.closing and is_closed:
            self.closing.add_to_metrics()
        self.closing = None
