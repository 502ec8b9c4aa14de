"""JSON Schemas: a grammar that admits what the schema means, and a check of the finished value for the rest."""

from ensembles.chat.schemas.checking import violations
from ensembles.chat.schemas.classes import schema_of
from ensembles.chat.schemas.schema import Property, Schema

__all__ = ["Property", "Schema", "schema_of", "violations"]
