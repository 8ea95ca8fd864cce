"""Checks and describes the attachments of a question."""

from dataclasses import replace

from shared.accepting.acceptor import Acceptor
from shared.attachments import own_attachments
from shared.catalogue import Catalogue
from shared.chats import Attachment, Message
from shared.errors import Invalid
from shared.settings.limits import Limits
from shared.users import User


async def describe_attachments(acceptor: Acceptor, user: User, question: Message) -> Message:
    """Fills in the name, type and size of the attachments that came as bare ids, and drops any repeat.

    An id that is not the user's is left unchanged, and is rejected later, when the turn is accepted.
    """
    if not question.attachments:
        return question
    check_count(len(question.attachments), acceptor.settings)
    attached = {each.id: each for each in question.attachments}
    if bare_ids := [each.id for each in attached.values() if not each.media_type]:
        async with acceptor.backends.db.connection() as conn:
            attached |= await own_attachments(conn, user.id, bare_ids)
    others = [part for part in question.parts if not isinstance(part, Attachment)]
    return replace(question, parts=[*others, *attached.values()])


def check_count(count: int, limits: Limits) -> None:
    if count > limits.max_attachments:
        message = f"A message may have at most {limits.max_attachments} attachments. Send fewer."
        raise Invalid("too_many_attachments", message, setting="ANABRANCH_MAX_ATTACHMENTS")


def model_without_vision(catalogue: Catalogue, model: str) -> Invalid:
    others = ", ".join(name for name, each in catalogue.models.items() if each.vision)
    advice = f"Choose one that does ({others}), or send" if others else "Send"
    message = f"The model {model} takes no images. {advice} the message without them."
    setting = None if model in catalogue.own_models else f"models.{model}.vision"
    return Invalid("model_without_vision", message, setting=setting)
