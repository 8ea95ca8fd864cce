"""The agents and models that each organisation may use: the operator's, and its own from the database."""

from shared.catalogue.cache import Catalogues
from shared.catalogue.catalogue import Catalogue

__all__ = ["Catalogue", "Catalogues"]
