"""Reads an organisation's own models, and checks their URLs against the operator's list."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import urlsplit

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from shared.db.model_tables import org_models
from shared.db.rows import from_row
from shared.owners import org_key
from shared.settings.models import ModelSettings
from shared.text import to_json

URLS_SETTING = "ANABRANCH_ORG_MODEL_URLS"

# Parsers and servers disagree about all that this leaves out: user info, escapes, backslashes and `..`.
_PLAIN_URL = re.compile(
    r"https?://([\w.-]+|\[[\da-f:]+])(:\d+)?(/[\w@~-][\w@~.:-]*)*", re.ASCII | re.IGNORECASE
)
_DEFAULT_PORTS = {"http": 80, "https": 443}


class OwnModelSettings(ModelSettings):
    is_own: ClassVar[bool] = True


@dataclass(frozen=True, slots=True)
class StoredModel:
    owner: str
    name: str
    definition: dict[str, Any]
    encrypted_key: str

    def settings(self) -> ModelSettings:
        """Returns the model's settings with their defaults filled in, and without a key."""
        return OwnModelSettings(**self.definition).served_at(self.definition["base_url"], self.name)

    @property
    def key_context(self) -> bytes:
        return key_context(self.owner, self.name, self.definition["base_url"])


def key_context(owner: str, name: str, base_url: str) -> bytes:
    """Returns what a model's key is encrypted for, so that it cannot be decrypted to go to another URL."""
    return to_json(["model", owner, name, base_url]).encode()


async def read_org_models(conn: AsyncConnection, org: str | None) -> dict[str, StoredModel]:
    if org is None:
        return {}
    own = select(org_models).where(org_models.c.owner == org_key(org)).order_by(org_models.c.name)
    return {row.name: from_row(row, StoredModel) for row in await conn.execute(own)}


def listed_prefix(url: str, listed: Iterable[str]) -> str | None:
    """Returns the listed URL with the same scheme, host and port as `url`, whose path begins `url`'s."""
    if not _PLAIN_URL.fullmatch(url):
        return None
    parts = _parts_of(url)
    return next((each for each in listed if parts[: len(_parts_of(each))] == _parts_of(each)), None)


def _parts_of(url: str) -> list[object]:
    parts = urlsplit(url)
    return [parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme], *parts.path.split("/")]
