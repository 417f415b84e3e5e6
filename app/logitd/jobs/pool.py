"""The pool of worker processes. Each runs one task at a time, and can be killed without affecting the others."""

import asyncio
import multiprocessing
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, cast

from logitd import logs
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, ServiceUnavailableError
from logitd.jobs.fork_server import FORK_SERVER
from logitd.jobs.tasks import Task, TrainingTask, WarmUpTask
from logitd.jobs.worker import TaskResult, run_worker
from logitd.partitions import CORE_COUNT
from logitd.settings import Settings

MAX_CONCURRENT_REQUEST_TASKS = max(CORE_COUNT, 4)
IDLE_TIMEOUT_SECONDS = 30
SLOW_STARTUP_SECONDS = 3
STARTUP_POLL_INTERVAL_SECONDS = 0.01
SOURCE_TIMEOUT_FACTOR = 24  # a source has no size limit


class Worker:
    """The server's handle on one worker process. Creating it starts the process."""

    def __init__(self, settings: Settings) -> None:
        context = multiprocessing.get_context("forkserver")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=run_worker, args=(child_connection, settings), daemon=True)
        with child_connection:
            self._process.start()
        self.idle_since = time.monotonic()

    def execute_task(self, task: Task[Any]) -> TaskResult:
        """Send `task` to the process, and block until its result arrives."""
        try:
            self._connection.send(task)
            result: TaskResult = self._connection.recv()
        except EOFError, OSError:
            self._connection.close()
            detail = (
                "The worker process died, most likely for lack of memory. "
                "Give the service more memory, or send a smaller table."
            )
            raise ServiceUnavailableError(ErrorCode.WORKER_DIED, detail) from None
        self.idle_since = time.monotonic()
        return result

    def has_exited(self) -> bool:
        """Valid only while the worker is idle, when end-of-file is the only thing to read."""
        return self._connection.poll()

    def kill_process(self) -> None:
        self._process.kill()


class WorkerPool:
    """Canceling a call kills the worker that runs its task."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._idle_workers: list[Worker] = []  # least recently used first
        self._has_warm_up_ended = False
        self._request_slots = asyncio.Semaphore(MAX_CONCURRENT_REQUEST_TASKS)
        self._training_slots = asyncio.Semaphore(settings.max_fits)
        self._executor = ThreadPoolExecutor(2 * (settings.max_fits + MAX_CONCURRENT_REQUEST_TASKS))

    async def wait_for_kernels(self) -> None:
        """Wait until no request can be delayed by the compiler. `maintain_workers` must be running."""
        hint = "The first start after an install compiles the kernels. Connections are accepted afterwards."
        log_delay = partial(logs.log_event, "slow_startup", hint=hint)
        log_timer = asyncio.get_running_loop().call_later(SLOW_STARTUP_SECONDS, log_delay)
        # If the fork server dies, the warm-up fails. The server then starts, because small predictions need no worker.
        while FORK_SERVER.is_loading_kernels() and not self._has_warm_up_ended:
            await asyncio.sleep(STARTUP_POLL_INTERVAL_SECONDS)
        log_timer.cancel()
        FORK_SERVER.delete_marker()

    async def run_task[Result](self, task: Task[Result]) -> Result:
        """Run a task that a request waits for. It never queues behind a training task."""
        async with self._request_slots:
            return await self._run_in_worker(task)

    async def run_training_task(self, task: TrainingTask) -> None:
        """Run a job within its timeout, which excludes the time that it waits for a slot."""
        timeout_seconds = self._settings.job_timeout_s
        timeout_origin = "LOGITD_JOB_TIMEOUT_S"
        if task.job.options.get("source"):
            timeout_seconds *= SOURCE_TIMEOUT_FACTOR
            timeout_origin = f"{SOURCE_TIMEOUT_FACTOR} times {timeout_origin}"
        slots = self._request_slots if task.job.is_threshold_only else self._training_slots
        try:
            async with slots, asyncio.timeout(timeout_seconds):
                await self._run_in_worker(task)
        except TimeoutError:
            detail = (
                f"The job was stopped after {timeout_seconds:g} s ({timeout_origin}). "
                "Lower max_iter, use solver=auto or fewer folds, or raise that setting."
            )
            raise InvalidInputError(ErrorCode.JOB_TIMEOUT, detail) from None

    async def maintain_workers(self) -> None:
        """Keep one idle worker ready, and stop the others after IDLE_TIMEOUT_SECONDS."""
        idle_workers = self._idle_workers
        while len(idle_workers) > 1 and time.monotonic() - idle_workers[0].idle_since > IDLE_TIMEOUT_SECONDS:
            idle_workers.pop(0).kill_process()
        if not idle_workers:
            try:
                await self._run_in_worker(WarmUpTask())
            finally:
                self._has_warm_up_ended = True

    def stop_workers(self) -> None:
        while self._idle_workers:
            self._idle_workers.pop().kill_process()
        self._executor.shutdown()

    async def _run_in_worker[Result](self, task: Task[Result]) -> Result:
        worker = await self._acquire_worker()
        try:
            result = await asyncio.wrap_future(self._executor.submit(worker.execute_task, task))
        except BaseException:
            worker.kill_process()
            raise
        if result.exceeds_memory_limit:
            worker.kill_process()
        else:
            self._idle_workers.append(worker)
        if result.error:
            raise result.error
        return cast(Result, result.value)

    async def _acquire_worker(self) -> Worker:
        while self._idle_workers:
            worker = self._idle_workers.pop()
            if not worker.has_exited():
                return worker
        startup = self._executor.submit(Worker, self._settings)
        try:
            return await asyncio.wrap_future(startup)
        except asyncio.CancelledError:
            startup.add_done_callback(_kill_unclaimed_worker)
            raise


def _kill_unclaimed_worker(startup: Future[Worker]) -> None:
    if not startup.cancelled():
        startup.result().kill_process()
