"""The settings, connections and services that all routes of a gateway process share."""

from dataclasses import dataclass

import httpx

from gateway.auth.authenticator import Authenticator
from gateway.auth.turn_tokens import TurnTokens
from gateway.fair_share import FairShare
from gateway.files.transfers import Transfers
from gateway.streaming.relay import Relay
from shared.backends import Backends
from shared.catalogue import Catalogues
from shared.db.engine import Database
from shared.fair_queue import FairQueue
from shared.settings import Settings
from shared.settings.agent import ModelSettings
from shared.turns.vault import Vault


@dataclass(frozen=True, slots=True)
class Gateway:
    settings: Settings
    models: dict[str, ModelSettings]
    catalogues: Catalogues
    backends: Backends
    db: Database
    http: httpx.AsyncClient
    relay: Relay
    fair_share: FairShare
    transfers: Transfers
    authenticator: Authenticator
    turn_tokens: TurnTokens
    vault: Vault
    # Each open WebSocket holds a slot.
    sockets: FairQueue
