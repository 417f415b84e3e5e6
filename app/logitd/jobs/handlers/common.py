"""What the scoring and export handlers share."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from logitd import limits
from logitd.arrays import Floats
from logitd.encoders.table_encoder import build_scoring_hints
from logitd.model.record import Model
from logitd.scoring.scorer import Scorer
from logitd.settings import Settings
from logitd.store.models import build_unknown_model_error
from logitd.store.store import Store
from logitd.tables.header import HeaderHints
from logitd.training.stored_covariance import compute_covariance_factor

RESPONSE_FILE_NAME = "response"


def load_scorer(reference: str, settings: Settings) -> Scorer:
    model_id = Store(settings.models_dir).resolve_model_id(reference)
    return _build_scorer(settings.models_dir, model_id)


def load_covariance_factor(model: Model, settings: Settings) -> Floats | None:
    return compute_covariance_factor(model, Store(settings.models_dir).models.load_hessian(model))


def build_model_hints(scorer: Scorer) -> HeaderHints:
    """Return what the model implies about a table that is scored, evaluated or used in an update."""
    schema = scorer.schema
    levels = [level for feature in schema.categorical_features for level in feature.levels]
    texts = [*schema.columns, *schema.class_names, *levels]
    return replace(
        build_scoring_hints(scorer.matcher),
        target=schema.target,
        training_encoding=scorer.model.training_encoding,
        has_quoted_values=any(text.startswith("'") and text.endswith("'") for text in texts),
    )


def spool_body(body: bytes, temp_directory: Path) -> bytes | Path:
    """Return a small `body` unchanged. Write a large one to a file, which the server can stream."""
    if len(body) <= limits.MAX_INLINE_BYTES:
        return body
    path = temp_directory / RESPONSE_FILE_NAME
    path.write_bytes(body)
    return path


@lru_cache(maxsize=2)
def _build_scorer(models_directory: Path, model_id: str) -> Scorer:
    model = Store(models_directory).models.load_model(model_id)
    if model is None:
        raise build_unknown_model_error(model_id)
    return Scorer(model)
