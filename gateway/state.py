"""The settings, connections and services that all routes of a gateway process share."""

from dataclasses import dataclass

import httpx

from gateway.auth.authenticator import Authenticator, User
from gateway.auth.turn_tokens import TurnTokens
from gateway.fair_share import FairShare
from gateway.files.transfers import Transfers
from gateway.streaming.relay import Relay
from shared.backends import Backends
from shared.db.engine import Database
from shared.errors import NotFound
from shared.fair_queue import FairQueue
from shared.settings import Settings
from shared.settings.agent import ModelSettings
from shared.settings.named_agents import AgentProfile
from shared.turns.vault import Vault


@dataclass(frozen=True, slots=True)
class Gateway:
    settings: Settings
    models: dict[str, ModelSettings]
    agents: dict[str, AgentProfile]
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

    def agent_for(self, user: User, name: str) -> AgentProfile:
        if name not in self.agents or not self.agents[name].is_open_to(user.org):
            raise NotFound("agent")
        return self.agents[name]
