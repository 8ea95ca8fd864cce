"""Lets the credentials key be replaced: it encrypts again all that is stored, and keeps digests stable."""

from dataclasses import dataclass, field
from secrets import token_hex
from uuid import UUID

import structlog
from pydantic import SecretStr
from sqlalchemy import select, update

from gateway.stored_secrets import stored_secret
from shared.db.engine import Database
from shared.db.model_tables import org_models
from shared.db.rows import from_row
from shared.db.tables import secrets, turns
from shared.org_models import StoredModel
from shared.owners import org_of
from shared.settings import Settings
from shared.turns.state import IS_LIVE
from shared.turns.vault import Vault, WrongKey, token_context

log = structlog.get_logger()

_DIGEST_KEY = "digest_key"
_LISTING_SECONDS = 300


async def load_digest_key(db: Database, settings: Settings) -> bytes:
    """Returns the key of the hashes by which a client's history finds its chat, and a retry its first try.

    It is the first credentials key that the deployment had, stored encrypted so that it outlasts rotations.
    Without a credentials key it is a random one, which whoever reads the database can read too.
    """
    if settings.credentials_key is None:
        return (await stored_secret(db, "unencrypted_digest_key", token_hex())).encode()
    vault, key = Vault(settings), settings.credentials_key
    stored = await stored_secret(db, _DIGEST_KEY, vault.encrypt_secret(key, _DIGEST_KEY.encode()))
    try:
        key = vault.decrypt_secret(stored, _DIGEST_KEY.encode())
    except WrongKey:
        log.warning("credentials_key_changed")
    return key.get_secret_value().encode()


@dataclass(slots=True)
class Reencrypted:
    models: int = 0
    turns: int = 0
    # Names what neither key decrypts.
    unreadable: list[str] = field(default_factory=list)


async def reencrypt_all(db: Database, settings: Settings) -> Reencrypted:
    """Encrypts every stored secret with the current key. It is safe to repeat, and beside running services.

    Each row is written by itself, and only if it has not changed since it was read.
    """
    vault, done = Vault(settings), Reencrypted()
    async with db.connection(seconds=_LISTING_SECONDS) as conn:
        models = [from_row(row, StoredModel) for row in await conn.execute(select(org_models))]
        turn_ids = list(
            await conn.scalars(select(turns.c.id).where(IS_LIVE, turns.c.credentials.is_not(None)))
        )
    for model in models:
        try:
            done.models += await _reencrypt_model(db, vault, model)
        except WrongKey:
            done.unreadable.append(f"the model {model.name} of {org_of(model.owner)}")
    for turn_id in turn_ids:
        try:
            done.turns += await _reencrypt_turn(db, vault, turn_id)
        except WrongKey:
            done.unreadable.append(f"the turn {turn_id}")
    # With the wrong keys, this would replace the digest key of gateways that have the right ones.
    if not done.unreadable:
        await _reencrypt_digest_key(db, vault, settings)
    return done


async def _reencrypt_model(db: Database, vault: Vault, model: StoredModel) -> int:
    unchanged = update(org_models).filter_by(
        owner=model.owner, name=model.name, encrypted_key=model.encrypted_key
    )
    encrypted = vault.reencrypt(model.encrypted_key, model.key_context)
    async with db.connection() as conn:
        return (await conn.execute(unchanged.values(encrypted_key=encrypted))).rowcount


async def _reencrypt_turn(db: Database, vault: Vault, turn_id: UUID) -> int:
    async with db.transaction() as conn:
        tokens = select(turns.c.credentials).filter_by(id=turn_id).with_for_update(key_share=True)
        if (stored := await conn.scalar(tokens)) is None:
            return 0
        encrypted = {
            server: vault.reencrypt(token, token_context(turn_id, server)) for server, token in stored.items()
        }
        return (
            await conn.execute(update(turns).filter_by(id=turn_id).values(credentials=encrypted))
        ).rowcount


async def _reencrypt_digest_key(db: Database, vault: Vault, settings: Settings) -> None:
    """Stores the digest key that a gateway with these settings uses, which replaces one that was lost."""
    in_use = SecretStr((await load_digest_key(db, settings)).decode())
    encrypted = vault.encrypt_secret(in_use, _DIGEST_KEY.encode())
    async with db.connection() as conn:
        await conn.execute(update(secrets).filter_by(name=_DIGEST_KEY).values(value=encrypted))
