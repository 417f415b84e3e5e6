"""The stored records of the job queue. They have no migration, so their JSON keys must not change."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from logitd.model.responses import ProblemDetails
from logitd.record import StoredRecord

type JobKind = Literal["train", "update", "import"]


class Job(StoredRecord):
    """A request to create the model that will have the same `id`."""

    format: Literal[1] = 1
    id: str
    kind: JobKind
    created_at: AwareDatetime
    name: str | None
    # The model to update. None means the update base of `name` at the time when the job starts.
    base_model_id: str | None = Field(default=None, alias="base")
    options: dict[str, Any]
    promote: Literal["auto"] | bool
    is_json_document: bool = Field(default=False, alias="is_document")
    # The token of the lease of the server that runs the job.
    owner_token: str = Field(alias="owner")
    # True if the client has received a 202, so that the job must survive the failure of its server.
    is_durable: bool = Field(default=False, alias="promised")
    idempotency_key: str | None = Field(default=None, alias="key")
    attempt_count: int = Field(default=1, alias="attempts")
    # Earlier jobs with the same name, which must finish first.
    predecessor_ids: list[str] = Field(default=[], alias="after")
    # NameRecord.promotion_count at the time when the job was queued.
    promotion_count: int = Field(default=0, alias="promotions")
    error: ProblemDetails | None = None
    # An update without a table needs no training slot. This is not stored, so a recovered job takes one.
    is_threshold_only: bool = Field(default=False, exclude=True)


class IdempotencyRecord(StoredRecord):
    """The first request that used an Idempotency-Key, and the id of its job."""

    fingerprint: str
    id: str
