"""Runs this server's jobs, and takes over the jobs of dead servers."""

import asyncio
import itertools
import math
import time
from contextlib import suppress
from pathlib import Path

from logitd import logs
from logitd.codes import ErrorCode
from logitd.errors import ConflictError, LogitdError, build_storage_error, parse_problem_details
from logitd.jobs.pool import WorkerPool
from logitd.jobs.tasks import TrainingTask
from logitd.settings import Settings
from logitd.store import recovery
from logitd.store.job_records import IdempotencyRecord, Job
from logitd.store.lease import ServerLease
from logitd.store.store import Store

POLL_INTERVAL_SECONDS = 0.1
RECOVERY_INTERVAL_SECONDS = 2
RECOVERY_PASSES_PER_PRUNING = 1800


class Supervisor:
    def __init__(self, settings: Settings, store: Store, pool: WorkerPool) -> None:
        self.settings = settings
        self.store = store
        self.pool = pool
        self.lease = ServerLease(store.directory)
        # By job id. The value is None while the job is being queued, which keeps recovery from taking it.
        self._job_tasks: dict[str, asyncio.Task[LogitdError | None] | None] = {}

    async def start_jobs(self) -> None:
        """Acquire the lease, resume the jobs of dead servers, and start the maintenance loop."""
        self.store.directory.create_subdirectories()
        self.lease.acquire()
        await self._recover_jobs()
        self._maintenance_task = asyncio.create_task(self._run_maintenance_loop())

    async def stop_jobs(self) -> None:
        """Stop all work and release the lease. Durable jobs remain queued for the next server."""
        unfinished_tasks = {job_id: task for job_id, task in self._job_tasks.items() if task}
        tasks = [self._maintenance_task, *unfinished_tasks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self.pool.stop_workers()
        with suppress(OSError, LogitdError), self.store.directory.acquire_lock():
            for job_id in unfinished_tasks:
                self._release_job(job_id)
        self.lease.release()

    async def submit_job(self, job: Job, table_path: Path, *, fingerprint: str) -> Job | IdempotencyRecord:
        """Queue and launch `job`. Return it as queued, or the record of an earlier request with the same key."""
        self._job_tasks[job.id] = None
        try:
            queued = await asyncio.to_thread(
                self.store.jobs.enqueue_job,
                job,
                table_path,
                fingerprint=fingerprint,
                max_queue_length=self.settings.max_queue,
            )
        finally:
            del self._job_tasks[job.id]
        if isinstance(queued, Job):
            self._launch_job(queued)
        return queued

    async def wait_for_job(self, job_id: str, timeout_seconds: float | None) -> None:
        """Wait until the job ends, and raise its error if it failed. On timeout, make the job durable and return."""
        jobs = self.store.jobs
        task = self._job_tasks.get(job_id)
        if task:
            await asyncio.wait([task], timeout=timeout_seconds)
        else:
            await self._poll_job(job_id, timeout_seconds)
        has_ended_here = task is not None and task.done()
        if not has_ended_here and await asyncio.to_thread(jobs.persist_job, job_id):
            return
        error = await asyncio.shield(task) if task else None
        if error:
            raise error
        if self.store.models.has_model(job_id):
            return
        failed_job = await asyncio.to_thread(jobs.load_failed_job, job_id)
        if failed_job and failed_job.error:
            raise parse_problem_details(failed_job.error.model_dump())
        raise _build_canceled_error()

    async def _poll_job(self, job_id: str, timeout_seconds: float | None) -> None:
        """Wait for a job that another server runs."""
        deadline = math.inf if timeout_seconds is None else time.monotonic() + timeout_seconds
        while self.store.jobs.is_pending(job_id) and time.monotonic() < deadline:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    def _launch_job(self, job: Job) -> None:
        task = asyncio.create_task(self._supervise_job(job))
        self._job_tasks[job.id] = task
        task.add_done_callback(lambda _: self._job_tasks.pop(job.id, None))

    async def _supervise_job(self, job: Job) -> LogitdError | None:
        """Run `job`, record and log its outcome, and return its error, if any."""
        start_time = time.monotonic()
        error = await self._run_unless_deleted(job)
        if error:
            with suppress(OSError, LogitdError):  # a recovery pass finds the job again
                has_model = await asyncio.to_thread(self._fail_job, job, error)
                if has_model:
                    error = None
        outcome = error.code if error else "ready"
        seconds = round(time.monotonic() - start_time, 3)
        logs.log_event("job", id=job.id, kind=job.kind, outcome=outcome, seconds=seconds)
        return error

    async def _run_unless_deleted(self, job: Job) -> LogitdError | None:
        """Run `job` and return its error, if any. Any server can cancel it by removing its directory."""
        execution = asyncio.create_task(self._run_after_predecessors(job))
        try:
            while not execution.done() and not self._is_deleted(job.id):
                await asyncio.wait([execution], timeout=POLL_INTERVAL_SECONDS)
        finally:
            execution.cancel()
            await asyncio.gather(execution, return_exceptions=True)
        if execution.cancelled():
            return _build_canceled_error()
        exception = execution.exception()
        if exception is None or isinstance(exception, LogitdError):
            return exception
        return logs.log_unexpected_error(exception)

    def _is_deleted(self, job_id: str) -> bool:
        return not self.store.jobs.is_pending(job_id) and not self.store.models.has_model(job_id)

    async def _run_after_predecessors(self, job: Job) -> None:
        for predecessor_id in reversed(job.predecessor_ids):
            while self.store.jobs.is_pending(predecessor_id):
                if predecessor_task := self._job_tasks.get(predecessor_id):
                    await asyncio.wait([predecessor_task])
                else:
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)
        await self.pool.run_training_task(TrainingTask(job=job))

    def _fail_job(self, job: Job, error: LogitdError) -> bool:
        """Record `error` for `job`. Return True instead if its model was saved before the error."""
        with self.store.directory.acquire_lock():
            stored_job = self.store.jobs.load_pending_job(job.id)  # it may have become durable since its launch
            return self.store.jobs.terminate_job(stored_job or job, error)

    def _release_job(self, job_id: str) -> None:
        """Release a job at shutdown, which does not count as a failed attempt. The caller holds the lock."""
        job = self.store.jobs.load_pending_job(job_id)
        if job is None:
            return
        if job.is_durable:
            self.store.jobs.save_pending_job(job.replace_fields(attempt_count=job.attempt_count - 1))
        else:
            self.store.jobs.terminate_job(job, error=None)

    async def _recover_jobs(self) -> None:
        try:
            reassigned_jobs = await asyncio.to_thread(
                recovery.recover_jobs,
                self.store.jobs,
                self.lease,
                self._job_tasks,
                has_data_roots=bool(self.settings.data_root_list),
            )
        except OSError as error:
            logs.log_event("sweep_failed", detail=build_storage_error(error).detail)
        except LogitdError as error:
            logs.log_event("sweep_failed", detail=error.detail)
        else:
            for job in reassigned_jobs:
                self._launch_job(job)

    async def _run_maintenance_loop(self) -> None:
        for pass_index in itertools.count():
            with suppress(OSError, LogitdError):
                await self.pool.maintain_workers()
                if pass_index % RECOVERY_PASSES_PER_PRUNING == 0:
                    await asyncio.to_thread(recovery.prune_expired_records, self.store.jobs)
            await asyncio.sleep(RECOVERY_INTERVAL_SECONDS)
            await self._recover_jobs()


def _build_canceled_error() -> LogitdError:
    detail = "The job was canceled before its model was ready. Send the request again to rerun it."
    return ConflictError(ErrorCode.CANCELLED, detail)
