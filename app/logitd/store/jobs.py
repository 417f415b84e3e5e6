"""The job queue. Every step leaves the directory in a state that a recovery pass can complete."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from logitd.arrays import Floats
from logitd.codes import ErrorCode
from logitd.errors import ConflictError, InvalidInputError, LogitdError, QueueFullError
from logitd.model.record import Model
from logitd.options import MODEL_ID_PATTERN
from logitd.store import promotion
from logitd.store.disk import ModelsDirectory, remove_path, sync_path
from logitd.store.job_records import IdempotencyRecord, Job
from logitd.store.models import ModelStore
from logitd.store.names import NameRecord, NameStore

RECORD_FILE_NAME = "job.json"
TABLE_FILE_NAME = "table"


def build_queue_full_error() -> QueueFullError:
    detail = "The training queue is full. Send the request again after Retry-After seconds."
    return QueueFullError(ErrorCode.QUEUE_FULL, detail)


class JobStore:
    """A pending job, queued or running, is a directory in `jobs`. A failed job is a file in `failed`."""

    def __init__(self, directory: ModelsDirectory, models: ModelStore, names: NameStore) -> None:
        self.directory = directory
        self.models = models
        self.names = names

    def get_job_directory(self, job_id: str) -> Path:
        return self.directory.root / "jobs" / job_id

    def get_table_path(self, job_id: str) -> Path:
        return self.get_job_directory(job_id) / TABLE_FILE_NAME

    def get_progress_path(self, job_id: str) -> Path:
        return self.get_job_directory(job_id) / "progress"

    def get_temp_directory(self, job_id: str) -> Path:
        return self.get_job_directory(job_id) / "work"

    def get_failure_path(self, job_id: str) -> Path:
        return self.directory.root / "failed" / f"{job_id}.json"

    def is_pending(self, job_id: str) -> bool:
        return self.get_job_directory(job_id).is_dir()

    def is_key_active(self, record: IdempotencyRecord) -> bool:
        """Return whether the job or model of `record` still exists. Otherwise its key may be used again."""
        return self.is_pending(record.id) or self.models.has_model(record.id)

    def list_pending_ids(self) -> list[str]:
        """Return the ids of the pending jobs, oldest first."""
        return sorted(self.directory.list_directories("jobs", MODEL_ID_PATTERN))

    def list_failed_ids(self) -> list[str]:
        return self.directory.list_files("failed", MODEL_ID_PATTERN)

    def load_pending_job(self, job_id: str) -> Job | None:
        return self.directory.load_record(self.get_job_directory(job_id) / RECORD_FILE_NAME, Job)

    def load_failed_job(self, job_id: str) -> Job | None:
        return self.directory.load_record(self.get_failure_path(job_id), Job)

    def find_pending_jobs(self, name: str) -> list[Job]:
        """Return the pending jobs of `name`, oldest first. Unreadable records are skipped."""
        jobs = []
        for job_id in self.list_pending_ids():
            with suppress(ConflictError):
                job = self.load_pending_job(job_id)
                if job and job.name == name:
                    jobs.append(job)
        return jobs

    def save_pending_job(self, job: Job) -> None:
        """Overwrite the record of a pending job. The caller holds the lock."""
        self.directory.save_record(self.get_job_directory(job.id) / RECORD_FILE_NAME, job)

    def read_progress(self, job_id: str) -> float | None:
        """Return the progress from 0 to 1, or None if the job has not started."""
        try:
            return float(self.get_progress_path(job_id).read_bytes() or 0)
        except FileNotFoundError:
            return None

    def write_progress(self, job_id: str, progress: float) -> None:
        with suppress(OSError):  # a failed progress report must not fail the job
            # The value has a fixed width and overwrites the last one, so readers never see a truncated file.
            descriptor = os.open(self.get_progress_path(job_id), os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.write(descriptor, b"%.3f" % progress)
            finally:
                os.close(descriptor)

    def enqueue_job(
        self, job: Job, table_path: Path, *, fingerprint: str, max_queue_length: int
    ) -> Job | IdempotencyRecord:
        """Queue `job` and move `table_path` into its directory.

        Return the job as queued, or the record of an earlier request with the same idempotency key and `fingerprint`.
        """
        if job.is_durable:
            sync_path(table_path)
        with self.directory.acquire_lock():
            if earlier_request := self._find_earlier_request(job, fingerprint):
                return earlier_request
            if len(self.list_pending_ids()) >= max_queue_length:
                raise build_queue_full_error()
            if job.name:
                job = job.replace_fields(
                    predecessor_ids=[predecessor.id for predecessor in self.find_pending_jobs(job.name)],
                    promotion_count=self.names.load_record(job.name).promotion_count,
                )
            if job.idempotency_key:
                record = IdempotencyRecord(fingerprint=fingerprint, id=job.id)
                self.directory.save_record(self._get_key_path(job.idempotency_key), record)
            self._create_job_directory(job, table_path)
            return job

    def persist_job(self, job_id: str) -> bool:
        """Make a job durable. Return False if it is no longer pending."""
        with suppress(FileNotFoundError):
            sync_path(self.get_table_path(job_id))
        with self.directory.acquire_lock():
            job = self.load_pending_job(job_id)
            if job and not job.is_durable:
                self.save_pending_job(job.replace_fields(is_durable=True))
                sync_path(self.directory.root / "jobs")
            return job is not None

    def commit_model(self, job: Job, model: Model, hessian: Floats, comparison: promotion.LiveComparison) -> None:
        """Save the model of `job` and complete the job, unless it was canceled or reassigned to another server."""
        with self.directory.acquire_lock():
            stored_job = self.load_pending_job(job.id)
            if stored_job is None or stored_job.owner_token != job.owner_token:
                return
            if job.name:
                model = self._assign_version(job, model, comparison, self.names.load_record(job.name))
            self.models.save_model(model, hessian)
            self._complete_job(stored_job, model)

    def terminate_job(self, job: Job, error: LogitdError | None) -> bool:
        """Remove `job` from the queue, and return whether its model exists. The caller holds the lock.

        A job whose model was already saved is completed. Any other fails with `error`, or is canceled if that is None.
        """
        if not self.is_pending(job.id):
            return self.models.has_model(job.id)
        if model := self.models.load_model(job.id):
            sync_path(self.directory.root)  # the writer may have died before its own sync
            self._complete_job(job, model)
            return True
        self.models.get_hessian_path(job.id).unlink(missing_ok=True)
        if error and (job.is_durable or job.idempotency_key):
            self.get_table_path(job.id).unlink(missing_ok=True)  # first, in case the disk is full
            failed_job = job.replace_fields(error=error.to_problem_details(), options={})
            self.directory.save_record(self.get_failure_path(job.id), failed_job)
        self.directory.remove_directory(self.get_job_directory(job.id), is_durable=job.is_durable)
        return False

    def _get_key_path(self, idempotency_key: str) -> Path:
        digest = hashlib.sha256(idempotency_key.encode()).hexdigest()
        return self.directory.root / "keys" / f"{digest}.json"

    def _find_earlier_request(self, job: Job, fingerprint: str) -> IdempotencyRecord | None:
        if not job.idempotency_key:
            return None
        record = self.directory.load_record(self._get_key_path(job.idempotency_key), IdempotencyRecord)
        if record is None or not self.is_key_active(record):
            return None
        if record.fingerprint != fingerprint:
            detail = "This Idempotency-Key was used for another request. Use a new key for each new request."
            raise InvalidInputError(ErrorCode.KEY_REUSED, detail)
        return record

    def _create_job_directory(self, job: Job, table_path: Path) -> None:
        staging_directory = self.directory.generate_staging_path()
        staging_directory.mkdir(mode=0o700)
        try:
            os.replace(table_path, staging_directory / TABLE_FILE_NAME)
            self.directory.save_record(staging_directory / RECORD_FILE_NAME, job, is_durable=job.is_durable)
            os.replace(staging_directory, self.get_job_directory(job.id))
        finally:
            remove_path(staging_directory)
        if job.is_durable:
            sync_path(self.directory.root / "jobs")

    def _assign_version(
        self, job: Job, model: Model, comparison: promotion.LiveComparison, record: NameRecord
    ) -> Model:
        """Return `model` with the next version number, and with a warning if its promotion is blocked."""
        warnings = list(model.warnings)
        if blockers := promotion.find_promotion_blockers(job, comparison, record, self.models):
            warnings.append(promotion.build_not_promoted_warning(blockers))
        return model.replace_fields(version=record.last_version + 1, warnings=warnings)

    def _complete_job(self, job: Job, model: Model) -> None:
        """List the saved `model` under its name and remove the job. Recovery may repeat this, so it is idempotent."""
        if model.name and model.version:
            record = self.names.load_record(model.name)
            if record.last_version < model.version:
                self.names.save_record(promotion.add_version(record, job, model, model.version))
        self.directory.remove_directory(self.get_job_directory(job.id), is_durable=job.is_durable)
