"""The connections, models and tools that all turns of one worker share."""

from dataclasses import dataclass, field

import httpx

from agent_worker.agent.cooldowns import Outages
from agent_worker.providers.model import Model
from agent_worker.providers.own_models import OwnModels
from agent_worker.tools.toolbox import Toolbox
from agent_worker.turn.claim import Claimer
from agent_worker.turn.images import ImageQueues
from agent_worker.turn.publisher import Publisher
from agent_worker.turn.recipes import StoredTexts
from shared.accepting import Acceptor
from shared.backends import Backends
from shared.catalogue import Catalogues
from shared.plugins.hooks import Hooks
from shared.turns.vault import Vault


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerContext:
    backends: Backends
    claimer: Claimer
    publisher: Publisher
    # The operator's models.
    models: dict[str, Model]
    own_models: OwnModels
    catalogues: Catalogues
    toolbox: Toolbox
    hooks: Hooks
    http: httpx.AsyncClient
    vault: Vault
    # The deployment's default limits, as the JSON that the SQL functions take.
    limit_rules: str
    outages: Outages = field(default_factory=dict)
    stored_texts: StoredTexts = field(default_factory=StoredTexts)
    image_queues: ImageQueues = field(default_factory=ImageQueues)

    @property
    def acceptor(self) -> Acceptor:
        return Acceptor(self.backends, self.catalogues, self.hooks, self.vault)
