"""Lists the models that a turn may name."""

from dataclasses import dataclass

from gateway.paging import Page
from gateway.routing import CurrentGateway, api_router
from shared.settings.agent import OFFLINE

router = api_router("models")


@dataclass(slots=True)
class ModelInfo:
    id: str
    default: bool
    offline: bool
    context_window: int


@router.get("/v1/models")
async def list_models(gateway: CurrentGateway) -> Page[ModelInfo]:
    return Page(
        [
            ModelInfo(name, default=place == 0, offline=name == OFFLINE, context_window=model.context_window)
            for place, (name, model) in enumerate(gateway.models.items())
        ]
    )
