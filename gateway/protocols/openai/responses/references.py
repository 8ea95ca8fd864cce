"""Replaces each `item_reference` in a request's input with the stored item that it names."""

from gateway.auth.authenticator import User
from gateway.chats.known_histories import rounds_of
from gateway.protocols.openai.common import clients_name
from gateway.protocols.openai.responses.objects import ItemPlace, parse_item_id
from gateway.protocols.openai.responses.request import (
    EchoedItem,
    FunctionCallItem,
    Item,
    MessageItem,
    Reference,
)
from gateway.state import Gateway
from shared.chats import Message
from shared.errors import Invalid
from shared.text import to_json


async def resolve_references(gateway: Gateway, user: User, items: list[Item]) -> list[Item]:
    ids = [item.id for item in items if isinstance(item, Reference)]
    if not ids:
        return items
    places = {id_: place for id_ in ids if (place := parse_item_id(id_))}
    if len(set(places.values())) < len(ids):
        raise _not_found()
    async with gateway.db.connection() as conn:
        turn_ids = {place.turn_id for place in places.values()}
        rounds = await rounds_of(conn, user.id, turn_ids, gateway.settings)
    found = {id_: _item_at(place, rounds.get(place.turn_id, [])) for id_, place in places.items()}
    return [found[item.id] if isinstance(item, Reference) else item for item in items]


def _item_at(place: ItemPlace, rounds: list[Message]) -> Item:
    if place.round > len(rounds):
        raise _not_found()
    message = rounds[place.round - 1]
    if place.kind == "rs":
        return EchoedItem(type="reasoning")
    if place.kind == "msg":
        return MessageItem.model_validate({"type": "message", "role": "assistant", "content": message.text})
    if place.call >= len(message.calls):
        raise _not_found()
    call = message.calls[place.call]
    name, arguments = clients_name(call.function), to_json(call.arguments)
    return FunctionCallItem(type="function_call", call_id=call.id, name=name, arguments=arguments)


def _not_found() -> Invalid:
    message = "`input` refers to an item that is not stored, or to one twice. Send the item itself."
    return Invalid("item_not_found", message)
