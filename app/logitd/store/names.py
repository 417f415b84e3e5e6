"""Model names: the versions of each name, and which version is live."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from logitd.errors import ConflictError
from logitd.options import NAME_PATTERN
from logitd.record import StoredRecord
from logitd.store.disk import ModelsDirectory

FILE_STEM_PATTERN = re.compile(rf"{NAME_PATTERN.pattern}\.[0-9a-f]{{8}}")
BACKUP_SUFFIX = ".name"


class NameRecord(StoredRecord):
    name: str
    last_version: int = Field(default=0, alias="last")  # kept after a deletion, so that no number is reused
    ids_by_version: dict[int, str] = Field(default={}, alias="versions")
    live_id: str | None = Field(default=None, alias="live")
    head_id: str | None = Field(default=None, alias="head")  # unused, but in stored records
    promotion_count: int = Field(default=0, alias="promotions")  # manual promotions only
    promoted_ids: list[str] = Field(default=[], alias="promoted", exclude_if=lambda ids: not ids)  # manually

    @property
    def update_base_id(self) -> str | None:
        """The model that an update to the name builds on: the live version, or the newest if none is live."""
        return self.live_id or self.ids_by_version.get(max(self.ids_by_version, default=0))

    def has_model(self, model_id: str) -> bool:
        return model_id in self.ids_by_version.values()

    def promote_model(self, model_id: str) -> NameRecord:
        promoted_ids = sorted({*self.promoted_ids, model_id})
        return self.replace_fields(
            live_id=model_id, promoted_ids=promoted_ids, promotion_count=self.promotion_count + 1
        )

    def drop_model(self, model_id: str) -> NameRecord:
        return self.replace_fields(
            ids_by_version={version: other for version, other in self.ids_by_version.items() if other != model_id},
            live_id=None if self.live_id == model_id else self.live_id,
            promoted_ids=[other for other in self.promoted_ids if other != model_id],
        )


class NameStore:
    """Each record has a backup outside `names`, because the model files cannot show what was live or deleted."""

    def __init__(self, directory: ModelsDirectory) -> None:
        self.directory = directory

    def get_record_path(self, name: str) -> Path:
        # The checksum distinguishes `Risk` from `risk` on a case-insensitive file system.
        checksum = zlib.crc32(name.encode())
        return self.directory.root / "names" / f"{name}.{checksum:08x}.json"

    def load_record(self, name: str) -> NameRecord:
        """Return the record of `name`, which is empty if the name was never used."""
        record = self.directory.load_record(self.get_record_path(name), NameRecord)
        return record or self.directory.load_record(self._get_backup_path(name), NameRecord) or NameRecord(name=name)

    def save_record(self, record: NameRecord) -> None:
        """Write `record` and its backup. The caller holds the lock."""
        self.directory.save_record(self.get_record_path(record.name), record)
        with suppress(OSError):  # the change is committed, and `repair_record` retries
            self.directory.save_record(self._get_backup_path(record.name), record)

    def repair_record(self, name: str) -> None:
        """Rewrite the record of `name` if it or its backup is absent, or if they differ. The caller holds the lock."""
        record = self.load_record(name)
        with suppress(ConflictError):  # a damaged backup is rewritten too
            backup = self.directory.load_record(self._get_backup_path(name), NameRecord)
            if backup == record and self.get_record_path(name).exists():
                return
        self.save_record(record)

    def list_names(self) -> set[str]:
        file_stems = self.directory.list_files("names", FILE_STEM_PATTERN)
        file_stems += self.directory.list_files(".", FILE_STEM_PATTERN, BACKUP_SUFFIX)
        names_by_stem = {file_stem: file_stem.rpartition(".")[0] for file_stem in file_stems}
        return {name for file_stem, name in names_by_stem.items() if self.get_record_path(name).stem == file_stem}

    def _get_backup_path(self, name: str) -> Path:
        return self.directory.root / self.get_record_path(name).with_suffix(BACKUP_SUFFIX).name
