"""What the routes of one gateway share."""

from dataclasses import dataclass

import httpx

from gateway.auth.authenticator import Authenticator
from gateway.auth.turn_tokens import TurnTokens
from gateway.fair_share import FairShare
from gateway.notes.transfers import Transfers
from gateway.relay.relay import Relay
from shared.backends import Backends
from shared.db.engine import Database
from shared.settings import Settings
from shared.settings.agent import ModelSettings


@dataclass(frozen=True, slots=True)
class Gateway:
    settings: Settings
    models: dict[str, ModelSettings]
    backends: Backends
    db: Database
    http: httpx.AsyncClient
    relay: Relay
    fair_share: FairShare
    transfers: Transfers
    authenticator: Authenticator
    turn_tokens: TurnTokens
