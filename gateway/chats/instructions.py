"""The rules for what a caller may add to an agent's prompt."""

from collections.abc import Iterable

from gateway.auth.authenticator import User
from gateway.routing import require_admin
from gateway.state import Gateway
from shared.sizes import check_size


def checked_instructions(gateway: Gateway, user: User, texts: Iterable[str]) -> str:
    """Joins a request's system messages into one text, and refuses it if it is too large."""
    instructions = "\n\n".join(filter(None, texts))
    check_size("A system prompt", instructions, gateway.settings)
    return instructions


async def checked_chat_prompt(gateway: Gateway, user: User, text: str) -> str:
    """Checks a chat's own system prompt. If any agent has a prompt, only an admin may set one."""
    check_size("A system prompt", text, gateway.settings)
    if text and any(agent.prompt for agent in (await gateway.catalogues.current(user.org)).agents.values()):
        require_admin(user, "give a chat a `system` of its own here", "ANABRANCH_SYSTEM_PROMPT")
    return text
