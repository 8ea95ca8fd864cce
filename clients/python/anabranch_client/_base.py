"""The base of the generated models, and the types that the generated methods share."""

from enum import Enum
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict

T = TypeVar("T")


class Model(BaseModel):
    # A newer gateway may send more fields. Validators are built at first use, which keeps the import quick.
    model_config = ConfigDict(extra="allow", defer_build=True, protected_namespaces=())


class Page(Model, Generic[T]):
    """One page of a list."""

    items: list[T]
    """The page's items."""
    next_cursor: str | None = None
    """The cursor of the next page, or None on the last."""


class Omit(Enum):
    """The type of `OMIT`, the default of an argument that is not sent. `None` is sent, as null."""

    OMIT = "OMIT"

    def __repr__(self) -> str:
        return "OMIT"


OMIT = Omit.OMIT
