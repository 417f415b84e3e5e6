"""The Gaussian prior of a term's coefficients: a sum of components, each with a variance that is learned.

Every component is centered over the training rows and scaled so that its variance is that of its contribution.
"""

from dataclasses import dataclass

import numpy as np

from logitd.arrays import Floats
from logitd.terms.bases import SplineBasis
from logitd.terms.term import Basis, Term

COSINE_FREQUENCIES = np.arange(2, 6)
# The prior variance of directions that no component spans, relative to the total. They duplicate other terms.
REDUNDANT_VARIANCE = 1e-7
INITIAL_VARIANCES = {
    "linear": 0.1,
    "indicator": 0.05,
    "levels": 0.1,
    "value": 0.05,
    "rank": 0.05,
    "cosines": 0.02,
    "steps": 0.02,
    "smooth pair": 0.03,
    "rough pair": 0.03,
}
NONLINEAR_KINDS = ("rank", "cosines", "steps", "smooth pair", "rough pair")


@dataclass(frozen=True)
class TermPrior:
    kinds: tuple[str, ...]
    covariances: Floats  # (components, columns, columns)
    variances: Floats  # of each component
    is_learned: bool = True

    @classmethod
    def from_components(cls, covariances: dict[str, Floats]) -> TermPrior:
        """`covariances` has each component's matrix by its kind."""
        variances = np.array([INITIAL_VARIANCES[kind] for kind in covariances])
        return cls(tuple(covariances), np.array(list(covariances.values())), variances)

    def compute_precision(self) -> Floats:
        covariance = np.tensordot(self.variances, self.covariances, 1)
        covariance.flat[:: len(covariance) + 1] += REDUNDANT_VARIANCE * self.variances.sum()
        precision = np.linalg.inv(covariance)
        return np.asarray((precision + precision.T) / 2)


def build_ridge_prior(width: int, variance: float) -> TermPrior:
    return TermPrior(("ridge",), np.eye(width)[None], np.array([variance]), is_learned=False)


def build_term_prior(term: Term, basis_means: list[Floats]) -> TermPrior:
    """`basis_means` holds the training mean of each column of each basis."""
    components: dict[str, Floats]
    if term.is_dense:
        components = {"indicator" if term.is_zero_indicator else "linear": np.ones((1, 1))}
    elif len(term.bases) == 1:
        components = _build_basis_components(term.bases[0], basis_means[0])
    else:
        left, right = map(_build_pair_factors, term.bases, basis_means, strict=True)
        components = {"smooth pair": np.kron(left[0], right[0]), "rough pair": np.kron(left[1], right[1])}
    return TermPrior.from_components(components)


def _build_basis_components(basis: Basis, means: Floats) -> dict[str, Floats]:
    if not isinstance(basis, SplineBasis):
        return {"levels": build_covariance(np.eye(basis.width), means)}
    columns_by_kind = build_curve_columns(np.array(basis.knots), means)
    return {kind: build_covariance(columns, means) for kind, columns in columns_by_kind.items()}


def build_curve_columns(knots: Floats, means: Floats) -> dict[str, Floats]:
    """Return the shapes that each component of a curve spans, as columns of values at two or more `knots`."""
    values = (knots - knots[0]) / (knots[-1] - knots[0])
    ranks = means.cumsum() - means / 2
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    ranks = (ranks + np.linspace(0, 1, len(knots))) / 2
    columns_by_kind = {
        "value": values[:, None],
        "rank": ranks[:, None],
        "cosines": np.cos(np.pi * ranks[:, None] * COSINE_FREQUENCIES) / COSINE_FREQUENCIES,
        "steps": np.tri(len(knots), len(knots) - 1, -1),
    }
    if len(knots) < 4:
        del columns_by_kind["cosines"], columns_by_kind["rank"]
    return columns_by_kind


def _build_pair_factors(basis: Basis, means: Floats) -> tuple[Floats, Floats]:
    """Return a smooth and a rough covariance for one axis of a pair."""
    if basis.is_dense:  # a zero indicator
        return np.ones((1, 1)), np.ones((1, 1))
    components = _build_basis_components(basis, means)
    if "levels" in components:
        return components["levels"], components["levels"]
    smooth = (components["value"] + components.get("rank", components["value"])) / 2
    return smooth, components["steps"]


def build_covariance(columns: Floats, means: Floats) -> Floats:
    centered = columns - means @ columns
    covariance = centered @ centered.T
    return np.asarray(covariance / max(float(means @ covariance.diagonal()), 1e-12))
