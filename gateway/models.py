"""Lists the models that a turn may name."""

from dataclasses import dataclass, field

from gateway.paging import Page
from gateway.routing import CurrentGateway, CurrentUser, api_router
from shared.settings.agent import OFFLINE

router = api_router("models")


@dataclass(slots=True)
class ModelInfo:
    id: str
    default: bool
    offline: bool
    context_window: int


@dataclass(slots=True)
class OpenAiModel:
    id: str
    object: str = "model"
    created: int = 0
    owned_by: str = "anabranch"


@dataclass
class ModelList(Page[ModelInfo]):
    object: str = "list"
    # For OpenAI's clients, whose `model` may name an agent too.
    data: list[OpenAiModel] = field(default_factory=list)


@router.get("/v1/models")
async def list_models(gateway: CurrentGateway, user: CurrentUser) -> ModelList:
    models = [
        ModelInfo(name, default=place == 0, offline=name == OFFLINE, context_window=model.context_window)
        for place, (name, model) in enumerate(gateway.models.items())
    ]
    agents = [name for name, agent in gateway.agents.items() if agent.is_open_to(user.org)]
    return ModelList(models, data=[OpenAiModel(name) for name in dict.fromkeys([*gateway.models, *agents])])
