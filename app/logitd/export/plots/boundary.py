"""Draws the decision boundary over one or two features, with every other effect at its training mean."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from logitd.arrays import Floats, Ints
from logitd.codes import ErrorCode
from logitd.encoders.table_encoder import align_columns, encode_single_batch, read_labels
from logitd.encoders.trials import TrialsEncoder
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.export.plots.style import COLORS, create_axes, format_date_axis, format_label, get_color
from logitd.options import PlotOptions
from logitd.schema.features import CategoricalFeature, Feature
from logitd.scoring.column_scorer import predict_labels
from logitd.scoring.evaluation import build_no_target_error
from logitd.scoring.scorer import Scorer
from logitd.tables.cells import normalize_column_name
from logitd.tables.table import Table

MAX_GRID_CELLS = 4_000_000
MAX_GRID_SIDE = 400
MAX_POINTS = 2000
POINT_LAYER_COUNT = 8
MAX_TICKS = 25
LEVEL_JITTER = 0.3


class LabeledPoints(NamedTuple):
    coordinates: Floats  # (features, points)
    class_indices: Ints


def draw_boundary(scorer: Scorer, options: PlotOptions, tables: Iterable[Table] | None) -> Axes:
    schema = scorer.schema
    features = select_features(scorer, options)
    coordinates, class_indices = _sample_points(scorer, features, options, tables or ())
    side = min(MAX_GRID_SIDE, math.isqrt(MAX_GRID_CELLS // len(schema.classes)))
    grids = [_build_grid(feature, values, side) for feature, values in zip(features, coordinates, strict=True)]
    probabilities = _compute_grid_probabilities(scorer, features, grids)

    title = "Decision boundary, other features at their averages" if len(schema.features) > 2 else "Decision boundary"
    axes = create_axes(title, 7.2, 5.2)
    if len(features) == 1:
        for class_index, class_probabilities in enumerate(probabilities):
            axes.plot(grids[0], class_probabilities, color=get_color(class_index))
        axes.set_ylabel("Probability")
        y_values = -0.03 - 0.1 * class_indices / len(schema.classes)
    else:
        _draw_regions(axes, scorer, grids, probabilities)
        y_values = coordinates[1]
    _draw_points(axes, coordinates[0], y_values, class_indices)
    for axis, feature in zip((axes.xaxis, axes.yaxis), features, strict=False):
        _label_axis(axis, feature, is_horizontal=axis is axes.xaxis)
    legend_labels = list(map(format_label, schema.class_names[: len(COLORS)]))
    handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in COLORS[: len(legend_labels)]]
    axes.legend(handles, legend_labels, loc="upper left", bbox_to_anchor=(1, 1))
    return axes


def select_features(scorer: Scorer, options: PlotOptions) -> list[Feature]:
    """Return the features named by x and y. An omitted one defaults to the first other feature, if there is one."""
    features_by_key = {normalize_column_name(feature.name): feature for feature in scorer.schema.input_features}
    requested_keys: list[str | None] = []
    for name in (options.x, options.y):
        key = None if name is None else normalize_column_name(name)
        if key is not None and key not in features_by_key:
            feature_list = format_value_list(scorer.matcher.feature_names)
            detail = f"{quote_value(name)} is not a feature. Choose among {feature_list}."
            raise InvalidInputError(ErrorCode.UNKNOWN_COLUMN, detail)
        if key is not None and key in requested_keys:
            detail = "x and y name the same feature. Choose two different features."
            raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
        requested_keys.append(key)
    default_keys = (key for key in features_by_key if key not in requested_keys)
    keys = [key or next(default_keys, None) for key in requested_keys]
    return [features_by_key[key] for key in keys if key]


def _sample_points(
    scorer: Scorer, features: Sequence[Feature], options: PlotOptions, tables: Iterable[Table]
) -> LabeledPoints:
    """Return a seeded sample of the rows that have a label and a known value of each feature."""
    schema = scorer.schema
    random = np.random.default_rng(0)
    sample = np.zeros((2 + len(features), 0))  # the rows are a random priority, the class and the coordinates
    for table in tables:
        labeled_table = align_columns(table, scorer.matcher)[0].attach_labels(schema.target)
        if not labeled_table.has_column(schema.target):
            raise build_no_target_error(schema.target)
        numbers, codes = encode_single_batch(table, scorer.matcher, options)
        if schema.trials_column:
            encoder = TrialsEncoder.from_schema(schema, options)
            labeled_table = encoder.expand_rows(labeled_table)
            numbers = numbers[:, labeled_table.original_row_indices]
            codes = codes[labeled_table.original_row_indices]
        priorities = random.random(len(labeled_table))
        class_indices = read_labels(labeled_table, schema)
        coordinates = []
        for feature in features:
            input_index = schema.input_indices[feature.name]
            if isinstance(feature, CategoricalFeature):
                feature_codes = codes[:, input_index - len(numbers)]
                jitter = random.uniform(-LEVEL_JITTER, LEVEL_JITTER, len(labeled_table))
                coordinates.append(np.where(feature_codes < 0, np.nan, feature_codes + jitter))
            else:
                coordinates.append(numbers[input_index])
        candidates = np.array([priorities, class_indices, *coordinates])
        is_complete = (class_indices >= 0) & ~np.isnan(candidates).any(axis=0)
        sample = np.hstack([sample, candidates[:, is_complete]])
        sample = sample[:, np.argsort(sample[0])[:MAX_POINTS]]
    return LabeledPoints(sample[2:], sample[1].astype(int))


def _build_grid(feature: Feature, point_values: Floats, size: int) -> Floats:
    if isinstance(feature, CategoricalFeature):
        return np.linspace(-0.499, len(feature.levels) - 0.501, size)
    low = point_values.min(initial=feature.low)
    high = point_values.max(initial=feature.high)
    margin = 0.04 * (high - low) or 1
    return np.linspace(low - margin, high + margin, size)


def _compute_grid_probabilities(scorer: Scorer, features: Sequence[Feature], grids: Sequence[Floats]) -> Floats:
    """Return (classes, points) probabilities, with the first feature varying fastest."""
    meshes = np.meshgrid(*grids)
    values_by_feature = {feature.name: mesh.ravel() for feature, mesh in zip(features, meshes, strict=True)}
    return scorer.family.compute_probabilities(scorer.explainer.compute_partial_scores(values_by_feature))


def _draw_regions(axes: Axes, scorer: Scorer, grids: Sequence[Floats], probabilities: Floats) -> None:
    """Color each point by its predicted class, more strongly where that is more probable."""
    x_grid, y_grid = grids
    predicted_classes = predict_labels(probabilities, scorer.positive_class_index, scorer.model.threshold)
    class_colors = np.array([to_rgb(get_color(class_index)) for class_index in range(len(probabilities))])
    opacities = 0.12 + 0.25 * probabilities.max(axis=0)[:, None] ** 2
    pixels = 1 - opacities * (1 - class_colors[predicted_classes])
    extent = (x_grid[0], x_grid[-1], y_grid[0], y_grid[-1])
    image = (255 * pixels).round().astype(np.uint8).reshape(len(y_grid), len(x_grid), 3)
    axes.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="none")


def _draw_points(axes: Axes, x_values: Floats, y_values: Floats, class_indices: Ints) -> None:
    """Draw markers of one color at a time, which is faster, in alternating layers so that no color is on top."""
    color_indices = class_indices % len(COLORS)
    for layer_rows in np.array_split(np.arange(len(class_indices)), POINT_LAYER_COUNT):
        for color_index in np.unique(color_indices[layer_rows]):
            rows = layer_rows[color_indices[layer_rows] == color_index]
            axes.plot(
                x_values[rows],
                y_values[rows],
                "o",
                color=COLORS[color_index],
                markersize=4,
                markeredgecolor="white",
                markeredgewidth=0.4,
            )


def _label_axis(axis: Axis, feature: Feature, *, is_horizontal: bool) -> None:
    axis.set_label_text(format_label(feature.name))
    if isinstance(feature, CategoricalFeature):
        stride = math.ceil(len(feature.levels) / MAX_TICKS)
        levels = feature.levels[::stride]
        rotation = 90 if is_horizontal and sum(map(len, levels)) > 50 else 0
        axis.set_ticks(range(0, len(feature.levels), stride), list(map(format_label, levels)), rotation=rotation)
    elif feature.type == "datetime":
        format_date_axis(axis)
