"""The base class of every record in the models directory."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class StoredRecord(BaseModel):
    """An immutable record. Where a field has an alias, the alias is its key in files and responses."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )

    def replace_fields(self, **changes: Any) -> Self:
        """Return a validated copy. `model_copy` would accept unknown fields and keep stale cached properties."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_validate(fields | changes, by_alias=False, by_name=True)


class ModelWarning(StoredRecord):
    """A warning about an inferred setting, an excluded column or suspect data, with its remedy."""

    code: str
    column: str | None = None
    message: str
