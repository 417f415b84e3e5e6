"""The cutpoints of an ordinal model, as they are reported: they replace the intercept."""

from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.glm.families import Family, Ordinal
from logitd.model.contrasts import compute_contrasts
from logitd.model.record import Model
from logitd.model.significance import SignificanceFields, add_significance
from logitd.schema.features import Label


class CutpointEntry(SignificanceFields):
    term: str
    below: Label
    above: Label
    value: float


class ScoringForm(NamedTuple):
    family: Family
    coefficients: Floats


def build_scoring_form(model: Model) -> ScoringForm:
    """Return a family and coefficients whose score is the one that the reported cutpoints apply to."""
    coefficients = np.array(model.coefficients)
    if not isinstance(model.family, Ordinal):
        return ScoringForm(model.family, coefficients)
    intercept = float(compute_contrasts(model).coefficients[0, 0])
    coefficients[0, 0] -= intercept
    return ScoringForm(model.family.bind_coefficients(coefficients, first_cutpoint=-intercept), coefficients)


def list_cutpoints(model: Model) -> list[CutpointEntry]:
    schema = model.table_schema
    contrasts = compute_contrasts(model).coefficients
    first_cutpoint = -float(contrasts[0, 0])
    values = [first_cutpoint]
    if isinstance(model.family, Ordinal):
        values = model.family.bind_coefficients(contrasts, first_cutpoint).cutpoints.tolist()
    entries = []
    for index, value in enumerate(values):
        entry = CutpointEntry(
            term="|".join(schema.class_names[index : index + 2]),
            below=schema.classes[index],
            above=schema.classes[index + 1],
            value=value,
        )
        if model.cutpoint_significance:
            add_significance(entry, model.cutpoint_significance[index])
        entries.append(entry)
    return entries
