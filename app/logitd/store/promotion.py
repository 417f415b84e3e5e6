"""Decides under the lock whether a new version becomes live, from a comparison that was made without it."""

from collections.abc import Sequence
from typing import NamedTuple

from logitd.codes import WarningCode
from logitd.model.record import Model
from logitd.record import ModelWarning
from logitd.store.job_records import Job
from logitd.store.models import ModelStore
from logitd.store.names import NameRecord


class LiveComparison(NamedTuple):
    live_id: str | None  # the version that was live when the job started
    blockers: Sequence[str] = ()  # the reasons why the new version must not replace it automatically


def find_promotion_blockers(
    job: Job, comparison: LiveComparison, record: NameRecord, models: ModelStore
) -> Sequence[str]:
    """Return the reasons why the model of `job` must not become live in `record`, although `job` asks for that."""
    if job.promote is False:
        return []
    if record.promotion_count != job.promotion_count:
        return ["another version was promoted after this one was queued"]
    if job.promote is True or not record.live_id or not models.has_model(record.live_id):
        return []
    if record.live_id != comparison.live_id:
        return ["another version became live after this one was started"]
    return comparison.blockers


def build_not_promoted_warning(blockers: Sequence[str]) -> ModelWarning:
    message = f"This version is not live: {'; '.join(blockers)}. If that is intended, promote it."
    return ModelWarning(code=WarningCode.NOT_PROMOTED, message=message)


def add_version(record: NameRecord, job: Job, model: Model, version: int) -> NameRecord:
    """Return a copy of `record` that lists `model` as `version`, and as live unless it is withheld."""
    is_blocked = any(warning.code == WarningCode.NOT_PROMOTED for warning in model.warnings)
    is_promoted = job.promote is not False and not is_blocked and record.promotion_count == job.promotion_count
    return record.replace_fields(
        last_version=version,
        ids_by_version=record.ids_by_version | {version: model.id},
        live_id=model.id if is_promoted else record.live_id,
    )
