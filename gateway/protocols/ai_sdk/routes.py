"""The routes of the AI SDK's transport."""

from uuid import UUID

import msgspec
from fastapi import Response
from starlette.convertors import PathConvertor, register_url_convertor

from gateway.auth.authenticator import User
from gateway.chats.access import chat_by_key
from gateway.chats.reading import active_path, question_client_ids
from gateway.chats.turn_records import read_turn_records
from gateway.paging import Cursor, Limit
from gateway.protocols.ai_sdk.answers import ShownAnswer
from gateway.protocols.ai_sdk.frames import AiSdkEncoder
from gateway.protocols.ai_sdk.history import StoredUiMessage, ui_messages
from gateway.protocols.ai_sdk.request import AiSdkRequest
from gateway.routing import CurrentGateway, CurrentUser, api_router, starts_turns
from gateway.state import Gateway
from gateway.streaming.sse import EventStream
from gateway.turns.accept import Accepted, accept
from gateway.turns.client_list import chat_key, keep_late_results
from gateway.turns.placement.by_client_ids import live_turn_in
from gateway.turns.resume import read_progress, resume
from gateway.turns.routes import STREAMS, stream_to_sender

router = api_router("dialects")

_HEADERS = {"X-Vercel-AI-UI-Message-Stream": "v1"}
NEXT_CURSOR = "X-Next-Cursor"


class _AnyText(PathConvertor):
    regex = "(?s:.*)"


register_url_convertor("any_text", _AnyText())


@router.post("/api/ai-sdk", response_class=Response, responses=STREAMS)
@starts_turns
async def send_with_ai_sdk(gateway: CurrentGateway, user: CurrentUser, body: AiSdkRequest) -> Response:
    """Send, edit, regenerate or settle an answer's calls, and read the Vercel AI SDK's UI message stream."""
    if shown := body.answer_to_resume():
        await resume(gateway, user, shown.turn_id, shown.decisions, body.credentials)
        accepted, encoder = await _rejoin(gateway, user, shown.turn_id, shown)
    else:
        request, target = await body.read(gateway, user)
        if request.if_busy == "interrupt" and (results := body.late_results()):
            live = await live_turn_in(gateway, user, chat_key(body.id))
            await keep_late_results(gateway, user, live, results)
        accepted = await accept(gateway, user, request, target)
        if accepted.repeat:
            accepted, encoder = await _rejoin(gateway, user, accepted.turn.id)
        else:
            encoder = AiSdkEncoder({tool.name for tool in accepted.spec.tools})
    return stream_to_sender(gateway, accepted, encoder.encode, _HEADERS, until=lambda: encoder.is_over)


@router.get(
    "/api/ai-sdk/{chat:any_text}/stream",
    response_class=Response,
    responses={**STREAMS, 204: {"description": "The chat has no live turn."}},
)
async def resume_with_ai_sdk(gateway: CurrentGateway, user: CurrentUser, chat: str) -> Response:
    """Streams the live turn of the chat with this `id`, from its start."""
    if not (turn := await live_turn_in(gateway, user, chat_key(chat))):
        return Response(status_code=204)
    # From the start, since the client builds the message anew and replaces the one that has the same id.
    accepted, encoder = await _rejoin(gateway, user, turn.id)
    return EventStream(
        gateway.relay,
        accepted.turn,
        encode=encoder.encode,
        headers=_HEADERS,
        until=lambda: encoder.is_over,
    )


@router.get(
    "/api/ai-sdk/{chat:any_text}/messages",
    response_model=list[StoredUiMessage],
    responses={
        200: {
            "headers": {
                NEXT_CURSOR: {
                    "description": "The `cursor` of older messages, if there are any.",
                    "schema": {"type": "string"},
                }
            }
        }
    },
)
async def list_ai_sdk_messages(
    gateway: CurrentGateway, user: CurrentUser, chat: str, limit: Limit = 1000, cursor: Cursor = None
) -> Response:
    """Returns the active path of the chat with this `id`, as the `UIMessage[]` that `useChat` takes.

    A chat that has not begun gives `[]`, which `validateUIMessages` refuses, so check the length first. A
    response has the newest `limit` stored messages, or 8 MiB of them, and never part of an answer. If there
    are older ones, send its `X-Next-Cursor` header as `cursor`.

    A question has the id that the page gave it. An answer has the parts and metadata of its stream, including
    a pending approval. A file's `url` is the path `/v1/attachments/ID`, which needs the bearer token. An
    answer that is under way has only its finished rounds. `resume: true` brings the rest; if the turn has
    ended in between, load the messages again.
    """
    messages, next_cursor = [], None
    async with gateway.db.connection() as conn:
        if found := await chat_by_key(conn, user.id, chat_key(chat)):
            page = await active_path(conn, found, limit, cursor)
            names = await question_client_ids(conn, [each.id for each in page.items if each.role == "user"])
            records = await read_turn_records(conn, {each.turn_id for each in page.items if each.turn_id})
            messages = ui_messages(found, page.items, names, records, gateway.settings)
            next_cursor = page.next_cursor
    headers = {NEXT_CURSOR: next_cursor} if next_cursor else None
    return Response(msgspec.json.encode(messages), media_type="application/json", headers=headers)


async def _rejoin(
    gateway: Gateway, user: User, turn_id: UUID, shown: ShownAnswer | None = None
) -> tuple[Accepted, AiSdkEncoder]:
    """Loads an existing turn, and makes an encoder that skips the waits that have been settled since."""
    turn, spec, decided = await read_progress(gateway, user, turn_id)
    tools = {tool.name for tool in spec.tools}
    encoder = AiSdkEncoder(tools, decided=decided, resumed=shown, may_wait=turn.is_live)
    return Accepted(turn, spec, repeat=True), encoder
