"""What a client asks of a turn, in the one form that every protocol translates its request into."""

from typing import Any, Literal

from shared.accepting.acceptor import Acceptor
from shared.errors import Invalid, TooLarge
from shared.settings.limits import Limits
from shared.sizes import check_json_size, readable_size
from shared.turns.spec import TurnSettings
from shared.turns.vault import Credentials
from shared.users import User


class TurnRequest(TurnSettings, kw_only=True):
    """`accept` decides what is left empty here, and stores the outcome as a `TurnSpec`."""

    agent: str = ""
    model: str = ""
    # Whether the named agent takes the chat back even if the request before named it too, and it handed off.
    switch_agent: bool = False
    # With None, a regeneration keeps those of the answer that it replaces.
    params: dict[str, Any] | None = None
    timezone: str = ""
    # Text from the client's application. It is stored with the question, which all its answers share.
    context: str = ""
    if_busy: Literal["reject", "interrupt", "queue"] = "reject"
    credentials: Credentials | None = None
    # Whether a new chat is to be private. The request is refused if its chat exists and is not.
    private: bool = False
    # Whether nobody waits for the turn. It then leaves half of each limit on turns to those who do.
    is_unattended: bool = False
    # If given, the turn has none of the user's groups but these.
    only_groups: list[str] | None = None
    # With `parent_id`, the attempt at that turn which asks. Any but the running one is refused.
    parent_attempt: int = 0

    @property
    def agent_name(self) -> str:
        """The named agent without its version, which follows an `@`."""
        return self.agent.partition("@")[0]

    async def check(self, acceptor: Acceptor, user: User) -> None:
        """Refuses what is wrong with the request whatever its chat."""
        limits = acceptor.settings
        check_json_size("Metadata", self.custom_data, limits, "max_metadata_bytes")
        check_context(self.context, limits)
        models = (await acceptor.catalogues.knowing(user.org, self.model)).models
        if self.model and self.model not in models:
            message = f"There is no such model. Choose from: {', '.join(models)}."
            raise Invalid("unknown_model", message)
        if self.tools:
            check_json_size("The tools", self.tools, limits, "max_schema_bytes")
        if self.output_schema is not None:
            check_json_size("An output schema", self.output_schema, limits, "max_schema_bytes")
            await acceptor.backends.schemas.check_schema(user.id, self.output_schema)


def check_context(context: str, limits: Limits) -> None:
    if len(context.encode()) > limits.max_context_bytes:
        message = f"A context may have at most {readable_size(limits.max_context_bytes)}. Send less."
        raise TooLarge("too_large", message, setting="ANABRANCH_MAX_CONTEXT_BYTES")
