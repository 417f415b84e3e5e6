"""A model's average marginal effects, as a response lists them."""

from itertools import accumulate

from logitd.model.record import Model
from logitd.model.significance import SignificanceFields, add_significance, compute_wald_significance


class MarginalEffectEntry(SignificanceFields):
    term: str
    effect: float


def list_marginal_effects(model: Model) -> list[MarginalEffectEntry] | None:
    """Return the effects in feature order, without that of an offset."""
    stored = model.marginal_effects
    if stored is None:
        return None
    schema = model.table_schema
    starts = list(accumulate((len(feature.marginal_terms) for feature in schema.input_features), initial=0))
    entries = []
    for feature in schema.features:
        if feature.type != "categorical" and feature.is_offset:
            continue
        for index, term in enumerate(feature.marginal_terms, start=starts[schema.input_indices[feature.name]]):
            entry: MarginalEffectEntry = {"term": term, "effect": stored.effects[index]}
            if stored.std_errors is not None:
                add_significance(entry, compute_wald_significance(entry["effect"], stored.std_errors[index]))
            entries.append(entry)
    return entries
