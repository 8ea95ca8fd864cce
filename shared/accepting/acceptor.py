"""The services that accepting a turn needs, which gateways and workers both have."""

from collections.abc import Callable
from dataclasses import dataclass

from shared.backends import Backends
from shared.catalogue import Catalogues
from shared.plugins.hooks import Hooks
from shared.settings import Settings
from shared.turns.vault import Vault


@dataclass(frozen=True, slots=True)
class Acceptor:
    backends: Backends
    catalogues: Catalogues
    hooks: Hooks
    vault: Vault
    # Hashes a text that a hook has rewritten, to recognise it if a client resends it. No worker resends any.
    sent_digest: Callable[[str], str] = lambda _: ""

    @property
    def settings(self) -> Settings:
        return self.backends.settings
