"""Accepts a turn, whether a client, a schedule or another turn asks for it."""

from shared.accepting.accept import AcceptedTurn, Idempotency, accept_turn
from shared.accepting.acceptor import Acceptor
from shared.accepting.placement import Placement, Resolver
from shared.accepting.request import TurnRequest

__all__ = ["AcceptedTurn", "Acceptor", "Idempotency", "Placement", "Resolver", "TurnRequest", "accept_turn"]
