"""The SQLAlchemy metadata, column types and column helpers that all tables share."""

from datetime import datetime

from sqlalchemy import BigInteger, Column, DateTime, Identity, MetaData, func
from sqlalchemy.dialects.postgresql import JSONB

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "ix": "%(table_name)s_by_%(column_0_N_name)s",
        "fk": "%(table_name)s_%(column_0_N_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "ck": "%(table_name)s_%(constraint_name)s",
    }
)

Json = JSONB(none_as_null=True)
Time = DateTime(timezone=True)


def serial_id() -> Column[int]:
    return Column("id", BigInteger, Identity(), primary_key=True)


def stamp(name: str) -> Column[datetime]:
    return Column(name, Time, nullable=False, server_default=func.now())
