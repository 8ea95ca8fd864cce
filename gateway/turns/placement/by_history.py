"""Places the turn of a client that sends its conversation: below a stored answer, or in a new chat."""

from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from gateway.attachments.sent_files import attach_all
from gateway.auth.authenticator import User
from gateway.chats.access import own_chat
from gateway.chats.known_histories import copy_of_path, question_in
from gateway.state import Gateway
from gateway.turns.histories import Exchange, History, HistoryStart
from gateway.turns.placement import check_history_length
from gateway.turns.placement.history_matching import Matcher
from shared.accepting import Placement, TurnRequest
from shared.chats import Message
from shared.db.tables import chat_messages, turns
from shared.errors import NotFound, TooLarge
from shared.sizes import check_size
from shared.text import cut
from shared.turns.state import IS_UNDER_WAY

_FILES_AT_ONCE = 100


@dataclass(slots=True)
class HistorySend:
    """The turn answers the history's last exchange. Earlier ones that no chat has yet are stored with it."""

    gateway: Gateway
    user: User
    request: TurnRequest
    history: History
    _is_matched: bool = False

    async def resolve(self) -> Placement:
        """The first try assumes that the matched answer is its chat's leaf. Later tries read the chat."""
        is_first_try, self._is_matched = not self._is_matched, True
        if is_first_try:
            await self._match()
            await self._store_files()
        *earlier, last = self.history.exchanges
        placement = Placement(history=_messages_of(earlier), question=last.question, rounds=last.answer)
        if (start := self.history.start) is None:
            return placement
        if is_first_try and self.request.store:
            return replace(placement, chat_uid=start.chat_id, expected_leaf_id=start.message_id)
        async with self.gateway.db.connection() as conn:
            return await self._branch_or_copy(conn, start, placement)

    async def _match(self) -> None:
        """Cuts the history at the newest of its answers that is stored, unless the client has named one."""
        history, request = self.history, self.request
        if request.store and not history.start:
            matcher = Matcher(self.gateway, self.user, history, request)
            history.start, history.exchanges = await matcher.newest_known_answer()

    async def _store_files(self) -> None:
        """Holds the exchanges that are to be stored to the limits, and stores their files."""
        gateway, exchanges, limits = self.gateway, self.history.exchanges, self.gateway.settings
        check_history_length(sum(1 + len(each.answer) for each in exchanges) - 1, limits)
        check_file_count(
            sum(len(sent) for each in exchanges for sent in (each.files, *each.result_files.values()))
        )
        for exchange in exchanges:
            for message in (exchange.question, *exchange.answer):
                if result := message.result:
                    result.content = cut(result.content, limits.max_tool_result_bytes)
                check_size("A message", message.text, limits)
                if result and (files := exchange.result_files.get(result.call_id)):
                    message.parts += await attach_all(gateway, self.user, files)
            if exchange.files:
                exchange.question.parts += await attach_all(gateway, self.user, exchange.files)

    async def _branch_or_copy(
        self, conn: AsyncConnection, start: HistoryStart, placement: Placement
    ) -> Placement:
        chat, below = await own_chat(conn, self.user.id, start.chat_id), start.message_id
        is_kept = select(chat_messages.c.deleted_at.is_(None)).where(chat_messages.c.id == below)
        if not await conn.scalar(is_kept):
            raise NotFound("message")
        # Programs send side by side from one history, and none of them means to stop the others.
        if not self.request.store or await _is_answering(conn, chat.id):
            root, *copies = await copy_of_path(conn, below, self.gateway.settings.max_imported_messages + 1)
            check_history_length(len(copies), self.gateway.settings)
            return replace(
                placement,
                system=root.text,
                history=[*copies, *placement.history],
                copied=len(copies),
                private=chat.private,
            )
        placement = replace(placement, chat_uid=chat.uid, expected_updated_at=chat.updated_at, below=below)
        if asked := await question_in(conn, chat.id, self.history.exchanges[-1].question.client_id):
            return replace(placement, history=(), question=None, below=asked, replaces=asked)
        return placement


def check_file_count(files: int) -> None:
    if files > _FILES_AT_ONCE:
        raise TooLarge("too_large", f"A request may bring at most {_FILES_AT_ONCE} new files. Send fewer.")


def _messages_of(exchanges: list[Exchange]) -> list[Message]:
    messages = []
    for exchange in exchanges:
        messages += [exchange.question, *exchange.answer]
        # In the tree an answer ends with the model's message.
        if messages[-1].role == "tool":
            messages.append(Message("assistant", []))
    return messages


async def _is_answering(conn: AsyncConnection, chat_id: int) -> bool:
    """Tells whether the chat has a turn that runs or waits, and is not being stopped."""
    busy = select(turns.c.id).where(turns.c.chat_id == chat_id, IS_UNDER_WAY)
    return await conn.scalar(busy.where(turns.c.abort_requested_at.is_(None)).limit(1)) is not None
