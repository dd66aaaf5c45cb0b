"""The chart of docs/performance.md: how much of its allowance each headline figure takes."""

from tests.programs.bench import report

_COLOURS = {"met": "#2a7ab0", "missed": "#d1603d"}


def draw(lines, path):
    # Late, so that a run which draws nothing does without it.
    import matplotlib
    from matplotlib.figure import Figure

    shares = [line["share"] for line in lines if line["share"]]
    rows = [line["cells"] for line in lines if line["share"]]
    titles = [row["Measure"].replace("`", "") for row in rows]
    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ax", "font.size": 9})
    figure = Figure(figsize=(9, 0.8 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(titles, shares, height=0.6, color=[_COLOURS[row["Result"]] for row in rows])
    labels = [f"{row['Ratio'] or row['Figure']} ({row['Target']})" for row in rows]
    axes.bar_label(bars, labels, padding=4, bbox={"color": "white", "pad": 1})
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.set_xlim(0, max([1, *shares]) * 1.45)
    axes.set_xlabel("Cost, where 1 is the target. Shorter is better.")
    figure.supxlabel(" ".join(report.notes(" ".join(titles))), fontsize="small")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
