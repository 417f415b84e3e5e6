"""The style, label formatting and SVG serialization that all plots share."""

import io
import unicodedata
from contextlib import AbstractContextManager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

POINTS_PER_INCH = 72
MAX_LABEL_WIDTH = 44
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#7f7f7f", "#bcbd22"]
REFERENCE_LINE_COLOR = "#999"


def use_plot_style() -> AbstractContextManager[None]:
    """Set matplotlib's `rcParams` for a `with` block, which must contain both the drawing and `render_svg`."""
    return matplotlib.rc_context(
        {
            "svg.fonttype": "none",  # The viewer's fonts render the text, so every script is supported.
            "svg.hashsalt": "logitd",  # makes the element ids deterministic
            "text.parse_math": False,
            "font.size": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlelocation": "left",
            "legend.frameon": False,
        }
    )


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def compute_display_width(text: str) -> int:
    """Return the width of `text` in character cells. A wide East Asian character occupies two."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def format_label(value: object) -> str:
    """Format `value` as a printable label. Truncate it in the middle, because a term's name ends with its level."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    kept_length = min(len(text), MAX_LABEL_WIDTH)
    label = text
    while compute_display_width(label) > MAX_LABEL_WIDTH:
        kept_length -= 2
        label = f"{text[: kept_length // 2]}…{text[-kept_length // 2 :]}"
    return label


def format_date_axis(axis: Axis) -> None:
    """Label an axis of days since 1970, which is how matplotlib counts too."""
    locator = AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def create_axes(title: str, width: float = 6.4, height: float = 4.8) -> Axes:
    """Return the axes of a new figure, with `width` and `height` in inches."""
    axes = Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.set_title(title)
    return axes


def render_svg(axes: Axes) -> bytes:
    figure = axes.get_figure(root=True)
    assert figure
    FigureCanvasSVG(figure)
    figure.set_dpi(POINTS_PER_INCH)  # the unit in which that canvas measures text
    # `savefig` would draw the whole figure once more to compute the layout.
    if layout_engine := figure.get_layout_engine():
        layout_engine.execute(figure)
        figure.set_layout_engine(None)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None}, dpi=120)
    return buffer.getvalue()
