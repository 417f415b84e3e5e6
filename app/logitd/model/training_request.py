"""What a model stores about the request that created it."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from logitd.record import StoredRecord


class DataDigest(StoredRecord):
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    # What was hashed: one file, a JSON body, the `sha256sum` output of several files, or a listing of their metadata.
    subject: Literal["file", "body", "checksums", "listing"]
    size_bytes: NonNegativeInt = Field(alias="bytes")
    file_count: PositiveInt = Field(alias="files")


class TrainingRequest(StoredRecord):
    options: dict[str, JsonValue]  # only those that the request set, as they were parsed
    data: DataDigest | None


UNKNOWN_REQUEST = TrainingRequest(options={}, data=None)  # of a model that was stored without its request
