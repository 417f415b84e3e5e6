"""The models directory as clients see it, where a job is a model that is not ready yet."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from logitd.codes import ErrorCode, WarningCode
from logitd.errors import ConflictError, LogitdError, quote_value
from logitd.model.record import Model
from logitd.model.responses import ModelListResponse, ModelResponse, ModelSummary, describe_model, summarize_model
from logitd.options import MODEL_ID_PATTERN
from logitd.store.disk import ModelsDirectory, sync_path
from logitd.store.job_records import Job
from logitd.store.jobs import JobStore
from logitd.store.models import ModelStore, build_unknown_model_error, parse_model_name
from logitd.store.names import NameRecord, NameStore


class Store:
    """Every `reference` is a model id, a name (for its live version) or name@version."""

    def __init__(self, root: Path) -> None:
        self.directory = ModelsDirectory(root)
        self.names = NameStore(self.directory)
        self.models = ModelStore(self.directory, self.names)
        self.jobs = JobStore(self.directory, self.models, self.names)

    def resolve_model_id(self, reference: str) -> str:
        """Return the id of a ready model. Raise ConflictError for a job, and NotFoundError for anything else."""
        if model_id := self._find_ready_model_id(reference):
            return model_id
        if job := self._find_job(reference):
            state = "failed" if job.error else "is not ready yet"
            detail = f"The model {quote_value(reference)} {state}. GET /models/{job.id} shows its status."
            raise ConflictError(ErrorCode.NOT_READY, detail)
        # The job may have finished, or another version may have become live, since the first lookup.
        if model_id := self._find_ready_model_id(reference):
            return model_id
        raise build_unknown_model_error(reference)

    def load_model(self, reference: str) -> Model:
        for _ in range(2):  # if the model is deleted between the two steps, `reference` may resolve to another
            model_id = self.resolve_model_id(reference)
            if model := self.models.load_model(model_id):
                return model
        raise build_unknown_model_error(reference)

    def describe_reference(self, reference: str) -> ModelResponse:
        """Describe a model, or its job if that is pending or has failed."""
        may_be_job = MODEL_ID_PATTERN.fullmatch(reference) or not self.models.find_model_id(reference)
        job = self._find_job(reference) if may_be_job else None
        if job:
            return self.describe_job(job)
        model = self.load_model(reference)
        if model.name is None:
            return describe_model(model, is_live=False)
        record = self.names.load_record(model.name)
        response = describe_model(model, is_live=record.live_id == model.id)
        if response.warnings and (response.is_live or model.id in record.promoted_ids):
            response.warnings = [warning for warning in response.warnings if warning.code != WarningCode.NOT_PROMOTED]
        return response

    def describe_job(self, job: Job) -> ModelResponse:
        response = ModelResponse(
            id=job.id, name=job.name, version=None, created_at=job.created_at, is_live=False, status="failed"
        )
        if job.error:
            response.error = job.error
        else:
            progress = self.jobs.read_progress(job.id)
            response.status = "queued" if progress is None else "training"
            response.progress = progress or 0.0
        return response

    def list_models(self, *, name: str | None, limit: int, cursor: str | None) -> ModelListResponse:
        """Return up to `limit` models and jobs that are older than the id `cursor`, newest first."""
        load_name_record = cache(self.names.load_record)
        summaries: list[ModelSummary] = []
        for model_id in sorted(self._collect_candidate_ids(name, load_name_record), reverse=True):
            if cursor and model_id >= cursor:
                continue
            try:
                summary = self._summarize_entry(model_id, name, load_name_record)
            except LogitdError as error:
                problem = error.to_problem_details()
                summary = ModelSummary(id=model_id, name=name, is_live=False, status="damaged", error=problem)
            if summary is None:
                continue
            if len(summaries) == limit:
                return ModelListResponse(models=summaries, next_cursor=summaries[-1].id)
            summaries.append(summary)
        return ModelListResponse(models=summaries, next_cursor=None)

    def delete_reference(self, reference: str) -> None:
        """Cancel a pending job, or delete a model or a failed job."""
        with self.directory.acquire_lock():
            model_id = self.models.find_model_id(reference)
            if not model_id:
                job = self._find_job(reference)
                if job is None:
                    raise build_unknown_model_error(reference)
                model_id = job.id
            if pending_job := self.jobs.load_pending_job(model_id):
                has_model = self.jobs.terminate_job(pending_job, error=None)
                if not has_model:
                    return
            failure_path = self.jobs.get_failure_path(model_id)
            if self.models.has_model(model_id):
                self.models.delete_model(model_id)
            elif failure_path.is_file():
                failure_path.unlink()
                sync_path(failure_path.parent)
            else:
                raise build_unknown_model_error(reference)

    def _find_ready_model_id(self, reference: str) -> str | None:
        model_id = self.models.find_model_id(reference)
        return model_id if model_id and self.models.has_model(model_id) else None

    def _find_job(self, reference: str) -> Job | None:
        """Return the pending or failed job with the id `reference`, or the oldest pending job of that name."""
        if MODEL_ID_PATTERN.fullmatch(reference):
            return self.jobs.load_pending_job(reference) or self.jobs.load_failed_job(reference)
        pending_jobs = self.jobs.find_pending_jobs(reference)
        return pending_jobs[0] if pending_jobs else None

    def _collect_candidate_ids(self, name: str | None, load_name_record: Callable[[str], NameRecord]) -> set[str]:
        """Return the ids of all jobs, and of the models of `name`, or of all models if `name` is None."""
        # Jobs are read first, so that one that finishes meanwhile is found as a model.
        candidate_ids = [*self.jobs.list_pending_ids(), *self.jobs.list_failed_ids()]
        if name is None:
            candidate_ids += self.models.list_model_ids()
        elif parse_model_name(name) == name:
            candidate_ids += load_name_record(name).ids_by_version.values()
        return {model_id for model_id in candidate_ids if MODEL_ID_PATTERN.fullmatch(model_id)}

    def _summarize_entry(
        self, model_id: str, name: str | None, load_name_record: Callable[[str], NameRecord]
    ) -> ModelSummary | None:
        """Summarize a job or model. Return None if it is absent, is not listed, or does not have `name`."""
        if job := self._find_job(model_id):
            # The failure of a job that is not durable was the response to its request, so it is not listed.
            is_listed = job.is_durable or not job.error
            return self.describe_job(job) if is_listed and name in (None, job.name) else None
        model = self.models.load_model(model_id)
        if model is None or name not in (None, model.name):
            return None
        is_live = False
        with suppress(ConflictError):  # a damaged name record must not hide the model
            is_live = model.name is not None and load_name_record(model.name).live_id == model_id
        return summarize_model(model, is_live=is_live)
