"""Draws the importance of a model's effects, as ranked bars."""

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from logitd.export.plots import effect_parts as parts
from logitd.export.plots.style import format_label, get_color
from logitd.model.effects import list_effects
from logitd.model.record import Model

MAX_EFFECTS = 20
ROW_HEIGHT = 0.25  # in inches


def draw_importance(model: Model) -> Axes:
    all_effects = list_effects(model)
    effects = all_effects[:MAX_EFFECTS]
    title = f"Importance for {parts.describe_outcome(model.table_schema)}"
    notes = ["The standard deviation of each effect's contribution over the training rows."]
    notes += parts.describe_selection(len(effects), len(all_effects), "largest")
    axes = parts.create_figure(title, notes, 8, max(1.3 + ROW_HEIGHT * len(effects), 2.6)).add_subplot()

    importances = [effect["importance"] for effect in effects]
    colors = [get_color(len(effect["features"]) - 1) for effect in effects]
    bars = axes.barh(range(len(effects)), importances, 0.7, color=colors)
    axes.bar_label(bars, fmt="{:.2f}", padding=3, fontsize=9, color=parts.NOTE_COLOR)
    axes.set_yticks(range(len(effects)), [format_label(effect["name"]) for effect in effects])
    axes.set(xlabel="Log-odds", xlim=(0, 1.1 * importances[0] or 1), ylim=(len(effects) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    if len(set(colors)) > 1:
        axes.legend([Patch(color=get_color(0)), Patch(color=get_color(1))], ["Feature", "Pair"], loc="lower right")
    return axes
