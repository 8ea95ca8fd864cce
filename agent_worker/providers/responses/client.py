"""A model behind OpenAI's Responses API."""

from collections.abc import Iterable

from agent_worker.providers.model import Reply
from agent_worker.providers.remote import RemoteModel
from agent_worker.providers.responses.reply import ResponsesDecoder
from shared.model_requests.request import Request
from shared.model_requests.responses import request_body


class ResponsesModel(RemoteModel):
    api = "responses"

    def _url_at(self, base_url: str) -> str:
        return f"{base_url}/responses"

    def _body(self, request: Request) -> bytes:
        return request_body(request, self.settings)

    def _decoder(self, reply: Reply, taken_ids: Iterable[str], prompt_guess: int) -> ResponsesDecoder:
        return ResponsesDecoder(reply, taken_ids)
