"""Completes or removes what a dead server or a failed write left in the models directory."""

import time
from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from logitd.codes import ErrorCode
from logitd.errors import ConflictError, ServiceUnavailableError
from logitd.store.disk import NewerFormatError, remove_path
from logitd.store.job_records import IdempotencyRecord, Job
from logitd.store.jobs import JobStore
from logitd.store.lease import ServerLease, remove_expired_leases

MAX_ATTEMPTS = 3
FAILURE_RETENTION_SECONDS = timedelta(days=7).total_seconds()


def recover_jobs(jobs: JobStore, lease: ServerLease, running_ids: Container[str], *, has_data_roots: bool) -> list[Job]:
    """Remove stale files, and reassign to `lease` the durable jobs that no server runs. Return those jobs."""
    directory = jobs.directory
    own_token = lease.token
    reassigned_jobs = []
    with directory.acquire_lock():
        lease.restore_if_removed()
        active_tokens = remove_expired_leases(directory, own_token)
        directory.empty_staging()
        jobs.models.empty_trash()
        for job in _load_readable_jobs(jobs, own_token):
            if job.is_durable and job.options.get("source") and not has_data_roots:
                continue  # this server may belong to a short-lived command, so leave the job to one with data roots
            has_dead_owner = job.owner_token not in active_tokens and not lease.is_recently_restored
            is_stalled_here = job.owner_token == own_token and job.id not in running_ids
            if has_dead_owner or is_stalled_here:
                with suppress(OSError, ConflictError):  # the next recovery pass retries
                    if reassigned_job := _reassign_job(jobs, job, own_token):
                        reassigned_jobs.append(reassigned_job)
    return reassigned_jobs


def prune_expired_records(jobs: JobStore) -> None:
    """Remove old failures, and the idempotency keys of deleted models. Repair the name records."""
    directory = jobs.directory
    for job_id in jobs.list_failed_ids():
        failure_path = jobs.get_failure_path(job_id)
        with suppress(OSError):
            if time.time() - failure_path.stat().st_mtime > FAILURE_RETENTION_SECONDS:
                failure_path.unlink()
    for key_path in (directory.root / "keys").glob("*.json"):
        with suppress(OSError, ConflictError), directory.acquire_lock():
            record = directory.load_record(key_path, IdempotencyRecord)
            if record and not jobs.is_key_active(record):
                key_path.unlink()
    for name in jobs.names.list_names():
        with suppress(OSError, ConflictError), directory.acquire_lock():
            jobs.names.repair_record(name)


def _load_readable_jobs(jobs: JobStore, own_token: str) -> list[Job]:
    """Return the pending jobs that this release can read, and fail those whose record is absent or invalid."""
    readable_jobs = []
    for job_id in jobs.list_pending_ids():
        try:
            job = jobs.load_pending_job(job_id)
        except NewerFormatError:
            continue  # a server of a later release can run it
        except ConflictError:
            job = None
        if job:
            readable_jobs.append(job)
        else:
            with suppress(OSError, ConflictError):  # the next recovery pass retries
                _fail_unreadable_job(jobs, job_id, own_token)
    return readable_jobs


def _fail_unreadable_job(jobs: JobStore, job_id: str, own_token: str) -> None:
    """Record a failure for the job, because a client may be polling it."""
    placeholder = Job(
        id=job_id,
        kind="train",
        created_at=datetime.now(UTC),
        name=None,
        options={},
        promote=False,
        owner_token=own_token,
        is_durable=True,
    )
    detail = f"The job cannot run: jobs/{job_id}/job.json in the models directory was damaged. Send the request again."
    jobs.terminate_job(placeholder, ConflictError(ErrorCode.DAMAGED_FILE, detail))


def _reassign_job(jobs: JobStore, job: Job, own_token: str) -> Job | None:
    """Return `job` reset for another attempt by `own_token`. If it cannot run again, terminate it and return None."""
    has_outcome = jobs.models.has_model(job.id) or jobs.get_failure_path(job.id).exists()
    if has_outcome or not job.is_durable:
        jobs.terminate_job(job, error=None)
        return None
    if job.attempt_count >= MAX_ATTEMPTS or not jobs.get_table_path(job.id).exists():
        detail = "The server died or its disk failed on every attempt at this job. Check both, then send it again."
        jobs.terminate_job(job, ServiceUnavailableError(ErrorCode.JOB_ABANDONED, detail))
        return None
    jobs.get_progress_path(job.id).unlink(missing_ok=True)
    remove_path(jobs.get_temp_directory(job.id))
    reassigned_job = job.replace_fields(owner_token=own_token, attempt_count=job.attempt_count + 1)
    jobs.save_pending_job(reassigned_job)
    return reassigned_job
