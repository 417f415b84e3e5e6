"""Prints a model's estimates and tests, in the layout of R's `summary(glm)`."""

from collections.abc import Sequence
from typing import Any

from logitd.commands.terminal import JsonObject, NumberText, print_line, print_truncated_table

MIN_PRINTED_P_VALUE = 2e-16
SIGNIFICANCE_CODES = {0.001: "***", 0.01: "**", 0.05: "*", 0.1: "."}  # for a p-value below each key
SIGNIFICANCE_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def print_inference(model: JsonObject) -> None:
    """Print the sections that only a model with standard errors has."""
    _print_coefficients(model)
    print_cutpoints(model)
    _print_fit_statistics(model)
    _print_term_tests(model)
    if marginal_effects := model.get("marginal_effects"):
        print_line("Average marginal effects on the probability:")
        _print_estimates(marginal_effects, "effect")
        print()


def print_cutpoints(model: JsonObject) -> None:
    if not (cutpoints := model.get("cutpoints")):
        return
    print_line("Cutpoints:")
    if "std_error" in cutpoints[0]:
        _print_estimates(cutpoints, "value")
    else:
        print_truncated_table(["term", "Estimate"], [[entry["term"], entry["value"]] for entry in cutpoints])
    print()


def has_class_coefficients(model: JsonObject) -> bool:
    return model["positive"] is None and not model.get("cutpoints")


def _print_coefficients(model: JsonObject) -> None:
    entries = [entry for entry in model["coefficients"] if not (entry.get("reference") or entry.get("knot"))]
    p_header = "Pr(>Chisq)" if model["training"]["intervals"] == "profile" else "Pr(>|z|)"
    print_line("Coefficients:")
    _print_estimates(entries, "coefficient", p_header, has_class=has_class_coefficients(model))
    print_line("---")
    print_line(SIGNIFICANCE_LEGEND)
    print()


def _print_estimates(
    entries: Sequence[JsonObject], estimate_key: str, p_header: str = "Pr(>|z|)", *, has_class: bool = False
) -> None:
    label_keys = ["class", "term"] if has_class else ["term"]
    rows = [[*(entry[key] for key in label_keys), *_list_test_cells(entry, estimate_key)] for entry in entries]
    print_truncated_table([*label_keys, "Estimate", "Std. Error", "z value", p_header, ""], rows)


def _list_test_cells(entry: JsonObject, estimate_key: str) -> list[Any]:
    estimate = entry[estimate_key]
    if not entry["std_error"]:  # a redundant column, whose estimate is 0, or too few clusters
        return [estimate or "NA", "NA", "NA", "NA", ""]
    z_value = NumberText(f"{estimate / entry['std_error']:.3f}")
    return [estimate, entry["std_error"], z_value, *_format_p_value(entry["p_value"])]


def _format_p_value(p_value: float | None) -> tuple[str, str]:
    """Return the p-value and its significance code."""
    if p_value is None:
        return "NA", ""
    text = f"<{MIN_PRINTED_P_VALUE:g}" if p_value < MIN_PRINTED_P_VALUE else f"{p_value:.3g}"
    return NumberText(text), next((code for limit, code in SIGNIFICANCE_CODES.items() if p_value < limit), "")


def _print_fit_statistics(model: JsonObject) -> None:
    training = model["training"]
    parameter_count = round(training["aic"] / 2 + training["log_likelihood"])
    if training.get("null_log_likelihood") is not None:
        null_parameter_count = int(training["fit_intercept"])
        _print_deviance(model, "Null", training["null_log_likelihood"], null_parameter_count)
    _print_deviance(model, "Residual", training["log_likelihood"], parameter_count)
    formats = {"aic": "AIC: {:.2f}", "bic": "BIC: {:.2f}", "pseudo_r2": "McFadden's R-squared: {:.4f}"}
    print_line("  ".join(text.format(training[key]) for key, text in formats.items() if training.get(key) is not None))
    if covariance := training.get("covariance"):
        descriptions = {"model": "model-based", "robust": "robust (HC0)", "clustered": "clustered"}
        cluster_note = f", {training['clusters']:,} clusters" if training.get("clusters") else ""
        print_line(f"Covariance: {descriptions[covariance]}{cluster_note}")
    if training["intervals"] == "profile":
        print_line("The coefficients' p-values and intervals use Firth's profile likelihood.")
    print()


def _print_deviance(model: JsonObject, label: str, log_likelihood: float, parameter_count: int) -> None:
    """With trials, R's deviance is relative to the saturated model, so this value gets another name."""
    name = "-2 log-likelihood" if model.get("trials") else "deviance"
    df = model["training"]["rows"] - parameter_count
    df_note = "" if model["positive"] is None else f"  on {df}  degrees of freedom"
    print_line(f"{label:>8} {name}: {-2 * log_likelihood:.2f}{df_note}")


def _print_term_tests(model: JsonObject) -> None:
    rows = [
        [effect["name"], effect["df"], effect["statistic"], *_format_p_value(effect["p_value"]), effect["vif"]]
        for effect in model["effects"]
        if effect["statistic"] is not None
    ]
    if rows:
        print_line("Term tests:")
        print_truncated_table(["term", "Df", "Chisq", "Pr(>Chisq)", "", "VIF"], rows)
        print()
