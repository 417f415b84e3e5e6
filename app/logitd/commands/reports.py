"""Prints API responses as text and tables."""

import csv
import io
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from logitd.commands.inference_report import has_class_coefficients, print_cutpoints, print_inference
from logitd.commands.terminal import JsonObject, escape_value, print_line, print_table, print_truncated_table
from logitd.options import DEFAULT_THRESHOLD

MAX_PRINTED_EFFECTS = 20
MAX_PRINTED_PREDICTIONS = 50
SUMMARY_METRICS = ("accuracy", "auc", "log_loss", "brier")
SEGMENT_METRICS = ("accuracy", "auc", "auc_low", "auc_high", "log_loss", "calibration_slope")
THRESHOLD_COLUMNS = ("flagged", "precision", "recall", "cost")
PRINTED_THRESHOLD_STEPS = 10


def get_display_name(model: JsonObject) -> str:
    if model.get("version"):
        return f"{model['name']}@{model['version']}"
    return str(model["name"] or model["id"])


def print_model(model: JsonObject) -> None:
    id_suffix = f", id {model['id']}" if model["name"] else ""
    print_line(f"{get_display_name(model)} ({_get_display_status(model)}){id_suffix}")
    if model["status"] != "ready":
        print_line(model["error"]["detail"] if "error" in model else f"{model['progress']:.0%} done")
        return
    _print_training_summary(model)
    print()
    if model["training"]["intervals"]:
        print_inference(model)
    else:
        print_cutpoints(model)
    _print_effects(model)
    _print_odds_ratios(model)
    _print_references(model)
    _print_promotion_checks(model)
    for warning in model["warnings"]:
        column_prefix = f"{warning['column']}: " if warning["column"] else ""
        print_line(f"Warning: {column_prefix}{warning['message']}", to_stderr=True)


def print_model_list(models: Sequence[JsonObject]) -> None:
    headers = ["id", "name", "status", "created (UTC)", "target", "accuracy", "auc"]
    print_table(headers, [_build_model_list_row(model) for model in models])


def print_evaluation(evaluation: JsonObject) -> None:
    print_line(f"{evaluation['rows']:,} rows, {evaluation['errors']:,} errors: {_format_metrics(evaluation)}")
    print()
    class_names = list(evaluation["precision"])
    headers = ["true class", "precision", "recall", *(f"as {name}" for name in class_names)]
    rows = [
        [name, evaluation["precision"][name], evaluation["recall"][name], *predicted_counts]
        for name, predicted_counts in zip(class_names, evaluation["confusion_matrix"], strict=True)
    ]
    print_table(headers, rows)
    for key in ("imputed", "unseen"):
        if evaluation[key]:
            column_counts = ", ".join(f"{column} {count:,}" for column, count in evaluation[key].items())
            print_line(f"{key.capitalize()}: {column_counts}")
    if "segments" in evaluation:
        print()
        _print_segments(evaluation["segments"])


def _print_segments(segments: Sequence[JsonObject]) -> None:
    names = [name for name in SEGMENT_METRICS if any(segment[name] is not None for segment in segments)]
    rows = [
        [item["value"] or "(missing)", item["rows"], item["baseline"]["accuracy"], *(item[name] for name in names)]
        for item in segments
    ]
    print_table(["segment", "rows", "baseline", *(name.replace("_", " ") for name in names)], rows)


def print_thresholds(response: JsonObject, reference: str) -> None:
    """Print the best threshold, the current one, and one for each tenth of the recall."""
    entries = response["thresholds"]
    best_threshold = response["best"]["threshold"]
    notes = {response["threshold"]: "current", best_threshold: "best"}
    # Of the thresholds with equal recall, the highest flags the fewest rows.
    steps = {math.floor((entry["recall"] or 0) * PRINTED_THRESHOLD_STEPS): entry["threshold"] for entry in entries}
    rows = [
        [str(entry["threshold"]), *(entry[name] for name in THRESHOLD_COLUMNS), notes.get(entry["threshold"], "")]
        for entry in entries
        if entry["threshold"] in {*notes, *steps.values()}
    ]
    print_line(f"Validation ({response['method']}) on {response['rows']:,} rows; the cost is per row")
    print_table(["threshold", *THRESHOLD_COLUMNS, ""], rows)
    print_line(f"To apply the best: logitd update {reference} --threshold {best_threshold}")


def print_prediction_preview(csv_prefix: str) -> None:
    """Print the first input column and the output columns of the first rows. `csv_prefix` may end inside a row."""
    headers, *rows = csv.reader(io.StringIO(csv_prefix))
    label_index = max(index for index, header in enumerate(headers) if header.removeprefix("predicted_") == "label")
    first_output_index = max(label_index, 1)  # `keep` can omit all input columns
    complete_rows = [row for row in rows[:MAX_PRINTED_PREDICTIONS] if len(row) == len(headers)]
    preview_rows = [[row[0], *map(_parse_decimal_cell, row[first_output_index:])] for row in complete_rows]
    print_table([headers[0], *headers[first_output_index:]], preview_rows)
    print_line(
        f"At most {MAX_PRINTED_PREDICTIONS} rows are shown. Use -o FILE or a pipe for every row and column.",
        to_stderr=True,
    )


def _get_display_status(model: JsonObject) -> str:
    return "live" if model["live"] else str(model["status"])


def _format_metrics(metrics: JsonObject) -> str:
    texts = {name: f"{metrics[name]:.4f}" for name in SUMMARY_METRICS if metrics[name] is not None}
    for name, value in (metrics["baseline"] or {}).items():
        if name in texts:
            texts[name] += f" (baseline {value:.4f})"
    return ", ".join(f"{name.replace('_', ' ')} {text}" for name, text in texts.items())


def _print_training_summary(model: JsonObject) -> None:
    is_multiclass = model["positive"] is None
    outcome = f"{len(model['classes'])} classes" if is_multiclass else escape_value(model["positive"])
    feature_count = len(model["features"])
    row_count = model["training"]["rows"]
    print_line(f"Predicts {model['target']} ({outcome}) from {feature_count:,} features and {row_count:,} rows")
    if model["threshold"] not in (None, DEFAULT_THRESHOLD):
        print_line(f"Threshold: {model['threshold']}")
    if validation := model["validation"]:
        grouping = f", grouped by {validation['group']}" if validation.get("group") else ""
        print_line(f"Validation ({validation['method']}{grouping}): {_format_metrics(validation)}")


def _print_effects(model: JsonObject) -> None:
    rows = [
        [effect["name"], effect["kind"], effect["importance"], f"{round(effect['df'], 1):g}"]
        for effect in model["effects"]
    ]
    print_truncated_table(["effect", "kind", "importance", "df"], rows, MAX_PRINTED_EFFECTS)
    print()


def _print_odds_ratios(model: JsonObject) -> None:
    entries = [entry for entry in model["coefficients"] if not (entry.get("reference") or entry.get("knot"))]
    is_multiclass = has_class_coefficients(model)
    has_intervals = model["training"]["intervals"] is not None
    headers = ["class", "term", "odds ratio"] if is_multiclass else ["term", "odds ratio"]
    if has_intervals:
        headers += ["95% low", "95% high"]
    rows = []
    for entry in entries:
        row = [entry["class"]] if is_multiclass else []
        row += [entry["term"], _round_odds_ratio(entry["odds_ratio"])]
        if has_intervals:
            row += [_round_odds_ratio(entry["odds_ratio_low"]), _round_odds_ratio(entry["odds_ratio_high"])]
        rows.append(row)
    print_truncated_table(headers, rows)
    if any(entry.get("knot") for entry in model["coefficients"]):
        print_line("Curves have no odds ratios; --json prints their coefficients")


def _print_promotion_checks(model: JsonObject) -> None:
    checks = model.get("promotion", {}).get("checks")
    if checks:
        print()
        rows = [[check["code"], "passed" if check["passed"] else "FAILED", check["detail"]] for check in checks]
        print_table(["check", "result", "detail"], rows)


def _round_odds_ratio(odds_ratio: float | None) -> Decimal | float | None:
    """Keep two digits of the difference from 1, which is tiny for a feature in small units."""
    if odds_ratio is None or not 0 < abs(odds_ratio - 1) < 0.01:
        return odds_ratio
    return round(Decimal(odds_ratio), 1 - math.floor(math.log10(abs(odds_ratio - 1))))


def _print_references(model: JsonObject) -> None:
    levels = [f"{feature['name']}={feature['reference']}" for feature in model["features"] if "reference" in feature]
    if levels and not any(effect["kind"] == "bins" for effect in model["effects"]):
        print_line(f"Reference levels: {', '.join(levels)}")
    if has_class_coefficients(model):
        print_line(f"Reference class: {escape_value(model['classes'][0])}")


def _build_model_list_row(model: JsonObject) -> list[Any]:
    validation = model.get("validation") or {}
    created_at = model.get("created_at", "")[: len("YYYY-MM-DDTHH:MM")]
    return [
        model["id"],
        get_display_name(model) if model["name"] else "",
        _get_display_status(model),
        created_at.replace("T", " "),
        model.get("target"),
        validation.get("accuracy"),
        validation.get("auc"),
    ]


def _parse_decimal_cell(cell: str) -> float | str:
    """Return `cell` as a float if it is a number with a decimal point, so that it is rounded when printed."""
    try:
        return float(cell) if "." in cell else cell
    except ValueError:
        return cell
