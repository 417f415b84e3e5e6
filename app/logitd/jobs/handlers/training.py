"""Handles the jobs that create a model: training, update and import."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, assert_never

from logitd.codes import WarningCode
from logitd.discovery.discover import TableMetadata
from logitd.discovery.roles import build_training_hints
from logitd.errors import ConflictError
from logitd.export.json import parse_export
from logitd.jobs.handlers.common import build_model_hints
from logitd.jobs.handlers.input_tables import open_input_table
from logitd.jobs.payload import RequestPayload
from logitd.jobs.progress import ProgressReporter
from logitd.jobs.tasks import TrainingTask
from logitd.model.record import Model, Promotion
from logitd.model.thresholds import change_threshold, inherit_threshold
from logitd.model.training_request import UNKNOWN_REQUEST, DataDigest, TrainingRequest
from logitd.options import ReadOptions, SourceOptions, TrainOptions, UpdateOptions
from logitd.partitions import Partitions
from logitd.promotion.checks import run_promotion_checks
from logitd.promotion.compatibility import find_incompatibilities
from logitd.scoring.scorer import Scorer
from logitd.settings import Settings
from logitd.sources.digests import compute_source_digest, compute_upload_digest
from logitd.sources.files import SourceFile
from logitd.store.job_records import Job
from logitd.store.promotion import LiveComparison
from logitd.store.store import Store
from logitd.tables.header import HeaderHints
from logitd.tables.table import Table
from logitd.training.train import train_model
from logitd.training.update import update_model
from logitd.training.update_state import TrainingResult


class HashedTable(NamedTuple):
    tables: Partitions[Table]
    metadata: TableMetadata
    digest: Future[DataDigest]


def handle_training(task: TrainingTask, settings: Settings) -> None:
    JobRunner(task.job, settings).run_job()


class JobRunner:
    def __init__(self, job: Job, settings: Settings) -> None:
        self.job = job
        self.settings = settings
        self.start_time = time.perf_counter()
        self.store = Store(settings.models_dir)
        self.payload = RequestPayload(self.store.jobs.get_table_path(job.id), is_json_document=job.is_json_document)
        self.progress = ProgressReporter(partial(self.store.jobs.write_progress, job.id))

    def run_job(self) -> None:
        job = self.job
        self.progress.report_progress(0)  # this changes the status from `queued` to `training`
        live_id = self.store.names.load_record(job.name).live_id if job.name else None
        live_model = None
        with suppress(ConflictError):  # a damaged live version must not prevent its replacement
            live_model = self.store.models.load_model(live_id) if live_id else None
        match job.kind:
            case "train":
                result = self._train_model(live_model)
            case "update":
                result = self._update_model(live_model)
            case "import":
                result = self._import_model(live_model)
            case _:
                assert_never(job.kind)
        model = result.model.replace_fields(id=job.id, name=job.name, created_at=job.created_at)
        comparison = LiveComparison(live_id, _list_blockers(live_model, model))
        self.store.jobs.commit_model(job, model, result.hessian, comparison)

    def _train_model(self, live_model: Model | None) -> TrainingResult:
        options = TrainOptions.parse(self.job.options)
        with self._open_table(options, build_training_hints(options)) as (tables, metadata, digest):
            result = train_model(tables, metadata, options, self.progress.report_progress, self.start_time, live_model)
            result = _add_request(result, options, digest.result())
            return _add_promotion_checks(result, live_model, options)

    def _update_model(self, live_model: Model | None) -> TrainingResult:
        base_model = self._load_base_model(live_model)
        options = UpdateOptions.parse(self.job.options)
        if options.threshold is not None:
            base_model = change_threshold(base_model, options.threshold)
        elif live_model and len(base_model.table_schema.classes) == 2:
            base_model = change_threshold(base_model, inherit_threshold(live_model, base_model.table_schema))
        if not options.source and not self.payload.has_table():
            return self._copy_model(base_model, live_model)
        with self._open_table(options, build_model_hints(Scorer(base_model))) as (tables, metadata, digest):
            result = update_model(
                TrainingResult(base_model, self.store.models.load_hessian(base_model)),
                tables,
                metadata.detected_format,
                options,
                self.progress.report_progress,
                self.start_time,
                checked_columns=metadata.column_names if live_model and options.promote == "auto" else (),
            )
            result = _add_request(result, options, digest.result(), base_model)
            return _add_promotion_checks(result, live_model, options)

    def _copy_model(self, base_model: Model, live_model: Model | None) -> TrainingResult:
        """Return the next version of `base_model`, which already has the new threshold, with the same fit."""
        request = base_model.request
        if request:
            request = request.replace_fields(options=request.options | {"threshold": base_model.threshold})
        model = _clear_version_state(base_model).replace_fields(parent=base_model.id, request=request)
        result = TrainingResult(model, self.store.models.load_hessian(base_model))
        if live_model and live_model.id == base_model.id:
            promotion = Promotion(compared_with=live_model.id, checks=[])
        elif live_model and base_model.promotion and base_model.promotion.compared_with == live_model.id:
            promotion = base_model.promotion  # its checks had the training rows
        else:
            return _add_promotion_checks(result, live_model, ReadOptions())
        return result._replace(model=model.replace_fields(promotion=promotion))

    def _import_model(self, live_model: Model | None) -> TrainingResult:
        """Parse the export, and drop what described its state in the directory that it came from."""
        model, hessian = parse_export(self.payload.read_body())
        return _add_promotion_checks(TrainingResult(_clear_version_state(model), hessian), live_model, ReadOptions())

    def _load_base_model(self, live_model: Model | None) -> Model:
        if self.job.base_model_id:
            return self.store.load_model(self.job.base_model_id)
        if live_model:
            return live_model
        assert self.job.name, "an update has a base model or a name"
        base_id = self.store.names.load_record(self.job.name).update_base_id
        # If every version was deleted while the job was queued, the lookup by name raises the error to report.
        return self.store.load_model(base_id or self.job.name)

    @contextmanager
    def _open_table(self, options: SourceOptions, hints: HeaderHints) -> Iterator[HashedTable]:
        """Hash the data in a thread, once it is parsed: parsing uses every core, and the stages after it do not."""
        input_table = open_input_table(
            self.payload,
            options,
            hints,
            settings=self.settings,
            temp_directory=self.store.jobs.get_temp_directory(self.job.id),
            on_pass=self.progress.advance_progress,
        )
        with input_table as (tables, metadata, source_files), ThreadPoolExecutor(1) as executor:
            yield HashedTable(tables, metadata, executor.submit(self._compute_digest, source_files))

    def _compute_digest(self, source_files: Sequence[SourceFile]) -> DataDigest:
        if source_files:
            return compute_source_digest(source_files)
        table_path = self.store.jobs.get_table_path(self.job.id)
        return compute_upload_digest(table_path, is_json_document=self.job.is_json_document)


def _clear_version_state(model: Model) -> Model:
    warnings = [warning for warning in model.warnings if warning.code != WarningCode.NOT_PROMOTED]
    return model.replace_fields(version=None, parent=None, warnings=warnings, promotion=None)


def _add_request(
    result: TrainingResult, options: SourceOptions, digest: DataDigest, base_model: Model | None = None
) -> TrainingResult:
    """Store the request in the model. An update also keeps the request of the first fit of `base_model`."""
    request = TrainingRequest(options=options.model_dump(mode="json", exclude_unset=True), data=digest)
    first_request = (base_model.first_request or base_model.request or UNKNOWN_REQUEST) if base_model else None
    return result._replace(model=result.model.replace_fields(request=request, first_request=first_request))


def _add_promotion_checks(result: TrainingResult, live_model: Model | None, options: ReadOptions) -> TrainingResult:
    if live_model is None:
        return result
    promotion = Promotion(compared_with=live_model.id, checks=run_promotion_checks(live_model, result, options))
    return TrainingResult(result.model.replace_fields(promotion=promotion), result.hessian)


def _list_blockers(live_model: Model | None, new_model: Model) -> list[str]:
    """Return the reasons why `new_model` must not replace the live version automatically, if there is one."""
    if live_model is None or new_model.promotion is None:
        return ["the live version is damaged, so the two cannot be compared"]
    if new_model.parent == live_model.id and not new_model.promotion.checks:  # only the threshold differs
        return []
    failed_checks = [check for check in new_model.promotion.checks if not check.passed]
    check_blockers = [f"the check {check.code} failed ({check.detail.removesuffix('.')})" for check in failed_checks]
    return find_incompatibilities(live_model, new_model) + check_blockers
