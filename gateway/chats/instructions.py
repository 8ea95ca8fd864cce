"""The rule for what a caller may add to an agent's prompt."""

from collections.abc import Iterable

from gateway.auth.authenticator import User
from gateway.bodies import check_size
from gateway.routing import require_admin
from gateway.state import Gateway


def checked_instructions(gateway: Gateway, user: User, texts: Iterable[str]) -> str:
    """Joins the texts. Where the operator has set a prompt, only an admin may add to it."""
    if instructions := "\n\n".join(filter(None, texts)):
        check_size("A system prompt", instructions, gateway.settings)
        if any(agent.prompt for agent in gateway.agents.values()):
            require_admin(user, "give a chat a `system` of its own here", "ANABRANCH_SYSTEM_PROMPT")
    return instructions
