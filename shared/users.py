"""The user on whose behalf a request or a turn runs."""

from dataclasses import dataclass

from shared.db.owner_check import UserDisabled
from shared.owners import name_of, org_of


class StaleKey(Exception):
    """A cached key was revoked or has expired, or its user has moved. The caller must be identified again."""


@dataclass(slots=True)
class User:
    # The owner key, which every query filters by. It is never shown: the name and the organisation are.
    id: str
    # An admin reaches their own organisation alone. Ask `operator` before reaching further.
    admin: bool
    # None for a caller with a JWT.
    key_id: str | None = None
    # False until Postgres has said that the user is not disabled, and that their API key is still theirs.
    # `accept` or `Authenticator.verify` must ask before anything is changed for the caller or sent to them.
    is_verified: bool = True
    token_groups: frozenset[str] = frozenset()
    # Read by `Authenticator.verify`. `accept` reads them itself, into the turn's spec.
    stored_groups: frozenset[str] = frozenset()

    @property
    def groups(self) -> list[str]:
        """The groups of a verified user as of this request: those that an admin set, and their JWT's."""
        return sorted(self.stored_groups | self.token_groups)

    @property
    def name(self) -> str:
        return name_of(self.id)

    @property
    def org(self) -> str | None:
        return org_of(self.id)

    @property
    def operator(self) -> bool:
        return self.admin and self.org is None


def check_caller(refusal: str | None) -> None:
    """Raises the error for a refusal of `see_user_v1`, and ignores any other."""
    if refusal == "stale_key":
        raise StaleKey
    if refusal == "user_disabled":
        raise UserDisabled
