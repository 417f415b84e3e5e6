"""A model's coefficients, arranged for scoring. Both scorers and the exports read them from here."""

from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Term


class FittedTerm(NamedTuple):
    """A term that accepts missing and unseen levels, and its (scores, columns) coefficients."""

    term: Term
    coefficients: Floats


class ScoringCoefficients:
    def __init__(self, spec: ModelSpec, coefficients: Floats) -> None:
        self.intercepts = coefficients[:, :1]
        # One dot product with the numeric inputs scores all linear terms.
        self.slopes = np.zeros((len(coefficients), len(spec.table_schema.numeric_features)))
        self.other_terms: list[FittedTerm] = []
        self.fitted_terms: list[FittedTerm] = []  # aligned with spec.terms
        for term, term_slice in zip(spec.terms, spec.term_slices, strict=True):
            fitted_term = FittedTerm(term, coefficients[:, term_slice])
            if term.is_linear:
                self.slopes[:, term.bases[0].input_index] += coefficients[:, term_slice.start]
            elif term.bases:
                fitted_term = FittedTerm(*term.extend_for_scoring(fitted_term.coefficients))
                self.other_terms.append(fitted_term)
            self.fitted_terms.append(fitted_term)
