"""The audit's report: a self-contained HTML page with embedded PNG plots."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from asdtool.audit.pose import PoseObservations
from asdtool.audit.saliency import SaliencyMaps
from asdtool.audit.study import BoxPlotData
from asdtool.utils.environment import import_extra

_STYLESHEET = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem}"
    "img{max-width:100%}td,th{padding:.2rem 1.2rem .2rem 0;text-align:left}"
)
_SPLIT_UNIT_DESCRIPTIONS = {"stretches": "2 s segment", "frames": "frame"}


def format_verdict(pose: dict[str, Any]) -> str:
    """Return one sentence on whether F1 differs by side, from the `pose` object of audit.json."""
    gap = f"F1 facing right minus F1 facing left is {_format_estimate(pose['gap'])}"
    if pose["gap"]["interval"] is None:
        return f"Too little speech on one side for a confidence interval: {gap}."
    if pose["biased"]:
        return f"Significant difference between the sides: {gap}."
    return f"No significant difference between the sides: {gap}."


def render_page(audit: dict[str, Any], plots: dict[str, bytes]) -> str:
    """Return the HTML page for `audit`, the content of audit.json, and PNG `plots` by heading."""
    pose = audit["pose"]
    rows = [
        ("Model", audit["models"]["scorer"]),
        ("Input", "video only" if audit["settings"]["visual_only"] else "audio and video"),
        ("Videos", f"{len(audit['videos']):,}"),
        ("Labelled faces detected", f"{pose['faces']:,}"),
        ("Not detected (excluded)", f"{pose['faces_not_found']:,}"),
        ("F1", _format_estimate(pose["f1"])),
        *((f"F1 at {side} yaw", _format_estimate(f1)) for side, f1 in pose["by_side"].items()),
        ("Predictions unchanged by mirroring", f"{pose['mirror_agreement']:.1f}%"),
    ]
    sections = [
        f"<h1>Head-pose audit</h1><p><strong>{escape(format_verdict(pose))}</strong></p>",
        "<p>Parentheses give 95% confidence intervals. The two sides may contain different people, "
        "so a gap between them can have causes other than pose. Mirroring the video has no such "
        "confound.</p>",
        _render_table(("Metric", "Value"), rows),
    ]
    if study := audit.get("study"):
        sections.append(_render_study_section(study))
    for heading, png in plots.items():
        url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        sections.append(f'<h2>{escape(heading)}</h2><img alt="{escape(heading)}" src="{url}">')
    head = f'<meta charset="utf-8"><title>Head-pose audit</title><style>{_STYLESHEET}</style>'
    body = "".join(sections)
    return f'<!doctype html><html lang="en"><head>{head}</head><body>{body}</body></html>'


def _format_estimate(estimate: dict[str, Any]) -> str:
    if estimate["value"] is None:
        return "undefined"
    interval = " ({:.1f} to {:.1f})".format(*estimate["interval"]) if estimate["interval"] else ""
    return f"{estimate['value']:.1f}{interval}"


def _render_study_section(study: dict[str, Any]) -> str:
    config = study["design"]
    headings = ("Zoom", "Motion", "Augmentation", "Matched F1", "Mismatched F1", "Gap", "Biased")
    rows = [
        (
            *(condition[key] for key in ("zoom", "motion", "augment")),
            *(f"{np.mean(condition[key]):.1f}" for key in ("matched", "mismatched")),
            _format_estimate(condition["gap"]),
            "yes" if condition["biased"] else "not significant",
        )
        for condition in study["conditions"]
    ]
    return (
        f"<h2>Study</h2><p>ResNet-18 on {study['frames']:,} frames of {config['input_size']} px, "
        f"split by {_SPLIT_UNIT_DESCRIPTIONS[config['split']]}: {config['folds']} folds of "
        f"{config['epochs']} epochs. Matched F1 is measured on the side that a network was trained "
        "on, and mismatched F1 on the other side. With 411,356 frames, Stefanov et al. measured a "
        f"gap of up to 20 points.</p>{_render_table(headings, rows)}"
    )


def _render_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def render_row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(render_row("td", row) for row in rows)
    return f"<table>{render_row('th', headings)}{body}</table>"


def plot_yaw_histogram(observations: PoseObservations) -> bytes:
    """Return a PNG polar histogram of the speaking and the silent faces by yaw."""
    figure = _create_figure(7, 4.4)
    axes = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    angles, bin_edges = np.radians(observations.yaw), np.radians(np.arange(-90, 91, 5))
    groups = [angles[observations.labels], angles[~observations.labels]]
    axes.hist(groups, bin_edges, stacked=True, label=["speaking", "silent"], color=["C0", "0.7"])
    axes.set(thetamin=-90, thetamax=90, title="Faces by yaw (positive: facing right in the frame)")
    axes.legend(loc="upper right")
    return _encode_png(figure)


def plot_f1_by_yaw(pose: dict[str, Any]) -> bytes:
    """Return a PNG plot of F1 by yaw bin and by side, from the `pose` object of audit.json."""
    figure = _create_figure(9, 3.6)
    by_yaw = {"{} to {}°".format(*estimate["degrees"]): estimate for estimate in pose["by_yaw"]}
    subplots = figure.subplots(1, 2, sharey=True, width_ratios=(7, 2))
    for axes, estimates in zip(subplots, (by_yaw, pose["by_side"]), strict=True):
        for x, estimate in enumerate(estimates.values()):
            if estimate["interval"]:
                axes.vlines(x, *estimate["interval"], color="C0")
            if estimate["value"] is not None:
                axes.plot(x, estimate["value"], "o", color="C0")
        labels = [f"{name}\n{estimate['faces']:,} faces" for name, estimate in estimates.items()]
        axes.set_xticks(range(len(estimates)), labels, fontsize=8)
        axes.set(xlim=(-0.5, len(estimates) - 0.5), ylim=(-2, 102))
        axes.grid(axis="y", alpha=0.3)
    subplots[0].set_ylabel("F1 with 95% confidence interval")
    return _encode_png(figure)


def plot_saliency_maps(faces: list[SaliencyMaps]) -> bytes:
    """Return a PNG grid with one column for each of `faces`: its input and its two maps."""
    figure = _create_figure(2 * len(faces) + 0.4, 6.2)
    grid = figure.subplots(3, len(faces), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (input_axes, backprop_axes, grad_cam_axes), maps in zip(grid.T, faces, strict=True):
        input_axes.set_title(maps.caption, fontsize=10)
        for axes in (input_axes, grad_cam_axes):
            axes.imshow(maps.image, cmap="gray")
        backprop_axes.imshow(maps.guided_backprop, cmap="magma", vmin=0, vmax=1)
        grad_cam_axes.imshow(maps.grad_cam, cmap="turbo", alpha=0.45, vmin=0, vmax=1)
    for axes, name in zip(grid[:, 0], ("input", "guided backpropagation", "Grad-CAM"), strict=True):
        axes.set_ylabel(name)
    return _encode_png(figure)


def plot_study_results(plots: BoxPlotData) -> bytes:
    """Return a PNG with one box plot of F1 over the folds for each entry in `plots`."""
    figure = _create_figure(11, 4.4)
    subplots = figure.subplots(1, len(plots), sharey=True)
    for axes, (title, series) in zip(subplots, plots.items(), strict=True):
        width = 0.8 / len(series)
        for series_index, (label, f1_by_zoom) in enumerate(series.items()):
            axes.boxplot(
                list(f1_by_zoom.values()),
                positions=np.arange(len(f1_by_zoom)) - 0.4 + (series_index + 0.5) * width,
                widths=0.8 * width,
                patch_artist=True,
                label=label,
                boxprops={"facecolor": f"C{series_index}"},
                medianprops={"color": "black"},
            )
        axes.set_xticks(range(len(f1_by_zoom)), list(f1_by_zoom))
        axes.set(title=title, ylim=(-2, 102))
        axes.grid(axis="y", alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, fontsize=8)
    subplots[0].set_ylabel("F1 over the folds")
    return _encode_png(figure)


def _create_figure(width_inches: float, height_inches: float) -> Any:
    figure_class = import_extra("matplotlib.figure", "audit").Figure
    return figure_class((width_inches, height_inches), layout="constrained")


def _encode_png(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
