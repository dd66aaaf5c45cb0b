"""The generated parts of docs/performance.md: the table between its markers, and the chart."""

from pathlib import Path

from tests.programs.bench import report

_DOCS = Path(__file__).parents[3] / "docs"
_START, _END = "<!-- scripts/bench: start -->", "<!-- scripts/bench: end -->"
_CHART = "![Each ratio against its target](performance.svg)"
_COLOURS = {True: "#2a7ab0", False: "#d1603d"}


def write(results, docs=_DOCS):
    page = docs / "performance.md"
    head, rest = page.read_text().split(_START)
    _, tail = rest.split(_END)
    _draw([result for result in results if result.reference and result.share], docs / "performance.svg")
    page.write_text("\n\n".join([head + _START, report.markdown(results), _CHART, _END + tail]))


def _draw(results, path):
    # Late, so that a run which draws nothing does not wait for it.
    import matplotlib
    from matplotlib.figure import Figure

    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ax", "font.size": 9})
    figure = Figure(figsize=(8, 0.8 + 0.26 * len(results)), layout="constrained")
    axes = figure.subplots()
    shares = [result.share for result in results]
    bars = axes.barh(
        [report.marked_title(result).replace("`", "") for result in results],
        shares,
        height=0.6,
        color=[_COLOURS[result.met] for result in results],
    )
    labels = [f"{report.figure(one.ratio, report.TIMES)} ({report.target(one)})" for one in results]
    axes.bar_label(bars, labels, padding=4, bbox={"color": "white", "pad": 1})
    axes.axvline(1, color="#444444", linewidth=1, linestyle="--")
    axes.set_xlim(0, max(1, *shares) * 1.35)
    axes.set_xlabel("Time taken, where 1 is the target. Shorter is better.")
    figure.supxlabel(" ".join(report.notes(results)), fontsize="small")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
