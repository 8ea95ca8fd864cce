"""The rules for what a caller may add to an agent's prompt."""

from collections.abc import Iterable

from gateway.auth.authenticator import User
from gateway.bodies import check_size
from gateway.routing import require_admin
from gateway.state import Gateway


def checked_instructions(gateway: Gateway, user: User, texts: Iterable[str]) -> str:
    """Joins a request's system messages. The worker gives a member's no more authority than their text."""
    instructions = "\n\n".join(filter(None, texts))
    check_size("A system prompt", instructions, gateway.settings)
    return instructions


def checked_chat_prompt(gateway: Gateway, user: User, text: str) -> str:
    """Checks a prompt that is stored with a chat. Where the operator has set one, only an admin may."""
    check_size("A system prompt", text, gateway.settings)
    if text and any(agent.prompt for agent in gateway.agents.values()):
        require_admin(user, "give a chat a `system` of its own here", "ANABRANCH_SYSTEM_PROMPT")
    return text
