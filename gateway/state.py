"""The settings, connections and services that all routes of a gateway process share."""

from dataclasses import dataclass
from functools import partial
from uuid import UUID

import httpx

from gateway.auth.authenticator import Authenticator, User
from gateway.auth.turn_tokens import TurnTokens
from gateway.digests import sent_digest
from gateway.fair_share import FairShare
from gateway.files.transfers import Transfers
from gateway.streaming.feeds import Feeds
from gateway.streaming.relay import Relay
from shared.accepting import Acceptor
from shared.accepting.screening import screens_clients
from shared.backends import Backends
from shared.catalogue import Catalogues
from shared.db.engine import Database
from shared.fair_queue import FairQueue
from shared.plugins.hooks import Hooks, Screen
from shared.plugins.running import context_for
from shared.settings import Settings
from shared.settings.named_agents import AgentProfile
from shared.turns.vault import Vault


@dataclass(frozen=True, slots=True)
class Gateway:
    settings: Settings
    catalogues: Catalogues
    backends: Backends
    db: Database
    http: httpx.AsyncClient
    relay: Relay
    feeds: Feeds
    fair_share: FairShare
    transfers: Transfers
    authenticator: Authenticator
    turn_tokens: TurnTokens
    vault: Vault
    hooks: Hooks
    # The key for `keyed_digest`.
    digest_key: bytes
    # Each open WebSocket holds a slot.
    sockets: FairQueue

    @property
    def acceptor(self) -> Acceptor:
        digest = partial(sent_digest, self.digest_key)
        return Acceptor(self.backends, self.catalogues, self.hooks, self.vault, digest)

    @property
    def pepper(self) -> bytes:
        """The secret prefix of each stored hash of a client's text, so that redacted text cannot be guessed.

        Without hooks the text itself is stored. It is then empty, and the hashes match those of 0.2.0.
        """
        return self.digest_key if screens_clients(self.acceptor) else b""

    def screen_for(
        self,
        user: User,
        agent: AgentProfile | None = None,
        chat_id: UUID | None = None,
        turn_id: UUID | None = None,
    ) -> Screen:
        """Returns the plugins' hooks for this agent. With no agent that is all of them."""
        context = context_for(user.id, user.groups, agent.name if agent else None, chat_id, turn_id)
        return self.hooks.screen(user.id, context, agent.chain if agent else None)
