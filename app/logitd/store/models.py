"""Ready models: lookup, loading, saving, promotion and deletion."""

import io
import os
import secrets
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from logitd.arrays import Floats
from logitd.codes import ErrorCode
from logitd.errors import ConflictError, NotFoundError, quote_value
from logitd.model.record import Model
from logitd.options import MODEL_ID_PATTERN, NAME_PATTERN
from logitd.store.disk import ModelsDirectory, sync_path
from logitd.store.names import NameRecord, NameStore


class ModelNameField(BaseModel):
    """The only field of a model file that deletion reads."""

    name: str | None


def generate_model_id() -> str:
    """Return a unique id. Ids sort by creation time."""
    return f"{time.time_ns() // 1000:013x}{secrets.randbits(44):011x}"


def build_unknown_model_error(reference: str) -> NotFoundError:
    detail = f"There is no model {quote_value(reference)}. GET /models lists the available models."
    return NotFoundError(ErrorCode.UNKNOWN_MODEL, detail)


def parse_model_name(reference: str) -> str | None:
    """Return the name in `name` or `name@version`, or None if `reference` is an id or is malformed."""
    name = reference.partition("@")[0]
    return name if NAME_PATTERN.fullmatch(name) and not MODEL_ID_PATTERN.fullmatch(name) else None


def _release_file_space(path: Path) -> None:
    """Replace `path` with an empty file. Truncation would also empty its hard links, such as those of a backup."""
    empty_path = path.with_suffix(".empty")
    empty_path.touch()
    os.replace(empty_path, path)


class ModelStore:
    def __init__(self, directory: ModelsDirectory, names: NameStore) -> None:
        self.directory = directory
        self.names = names

    def get_model_path(self, model_id: str) -> Path:
        return self.directory.root / f"{model_id}.json"

    def get_hessian_path(self, model_id: str) -> Path:
        return self.directory.root / f"{model_id}.npz"

    def has_model(self, model_id: str) -> bool:
        return self.get_model_path(model_id).is_file()

    def list_model_ids(self) -> list[str]:
        return self.directory.list_files(".", MODEL_ID_PATTERN)

    def find_model_id(self, reference: str) -> str | None:
        """Return the id that an id, a name or name@version refers to, without checking that the model exists."""
        if MODEL_ID_PATTERN.fullmatch(reference):
            return reference
        name = parse_model_name(reference)
        if name is None:
            return None
        record = self.names.load_record(name)
        if name != reference:
            ids_by_reference = {f"{name}@{version}": model_id for version, model_id in record.ids_by_version.items()}
            return ids_by_reference.get(reference)
        if record.ids_by_version and not record.live_id:
            newest_version = max(record.ids_by_version)
            detail = f"No version of {quote_value(name)} is live. Promote one, or request {name}@{newest_version}."
            raise ConflictError(ErrorCode.NOT_LIVE, detail)
        return record.live_id

    def load_model(self, model_id: str) -> Model | None:
        path = self.get_model_path(model_id)
        model = self.directory.load_record(path, Model)
        if model and model.id != model_id:
            raise self.directory.build_damaged_file_error(path, "contains a model with another id")
        return model

    def load_hessian(self, model: Model) -> Floats:
        path = self.get_hessian_path(model.id)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return model.validate_hessian(arrays["curvature"])
        except FileNotFoundError, zipfile.BadZipFile, ValueError, KeyError, EOFError:
            raise self.directory.build_damaged_file_error(path, "is missing or damaged") from None

    def save_model(self, model: Model, hessian: Floats) -> None:
        """Write both files of `model`. The caller holds the lock."""
        archive = io.BytesIO()
        np.savez(archive, curvature=hessian)
        self.directory.write_file(self.get_hessian_path(model.id), archive.getvalue())
        # The JSON file is the commit point, so it is written last.
        self.directory.save_record(self.get_model_path(model.id), model)

    def promote_model(self, model: Model) -> None:
        """Make `model` the live version of its name."""
        if model.name is None:
            detail = "This model has no name, so it cannot be promoted. Train or import it with a name."
            raise ConflictError(ErrorCode.UNNAMED_MODEL, detail)
        with self.directory.acquire_lock():
            record = self.names.load_record(model.name)
            if not record.has_model(model.id) or not self.has_model(model.id):
                raise build_unknown_model_error(model.id)
            self.names.save_record(record.promote_model(model.id))

    def delete_model(self, model_id: str) -> None:
        """Delete a model. The caller holds the lock."""
        model_path = self.get_model_path(model_id)
        record = self._find_name_record(model_path)
        is_live = record is not None and record.live_id == model_id
        if record and is_live and sum(map(self.has_model, record.ids_by_version.values())) > 1:
            detail = (
                f"This is the live version of {quote_value(record.name)}. Promote another first, or delete the others."
            )
            raise ConflictError(ErrorCode.LIVE_VERSION, detail)
        # The move is the commit point: a recovery pass can complete the deletion from there.
        trash_path = self._get_trash_path(model_id)
        os.replace(model_path, trash_path)
        sync_path(trash_path.parent)
        sync_path(model_path.parent)
        self.empty_trash()

    def empty_trash(self) -> None:
        """Remove the version entry and the files of each deleted model. The caller holds the lock."""
        for model_id in self.directory.list_files("trash", MODEL_ID_PATTERN):
            trash_path = self._get_trash_path(model_id)
            record = self._find_name_record(trash_path)
            with suppress(OSError):  # the next recovery pass retries
                # The space is freed first, because a full disk has none for the new name record.
                self.get_hessian_path(model_id).unlink(missing_ok=True)
                _release_file_space(trash_path)
                if record:
                    self.names.save_record(record.drop_model(model_id))
                trash_path.unlink()

    def _get_trash_path(self, model_id: str) -> Path:
        return self.directory.root / "trash" / f"{model_id}.json"

    def _find_name_record(self, model_path: Path) -> NameRecord | None:
        """Return the record that lists the model at `model_path` as a version."""
        for name in self._list_candidate_names(model_path):
            with suppress(ConflictError):
                record = self.names.load_record(name)
                if record.has_model(model_path.stem):
                    return record
        return None

    def _list_candidate_names(self, model_path: Path) -> list[str]:
        """Return the name in the model file, or every name if that file is damaged."""
        try:
            stored = self.directory.load_record(model_path, ModelNameField)
        except ConflictError:
            return list(self.names.list_names())
        if stored and stored.name and NAME_PATTERN.fullmatch(stored.name):
            return [stored.name]
        return []
