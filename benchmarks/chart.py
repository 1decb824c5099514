"""Draw the README's chart from the first table of docs/speed.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"


def read_speed_ups() -> dict[str, float]:
    text = (DOCS_DIRECTORY / "speed.md").read_text()
    section = text.split("## Whole jobs")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| [\d,]+ \| [\d,]+ \| ([\d.]+)×", section, re.M)
    return {job: float(ratio) for job, ratio in rows}


def main() -> None:
    ratios = read_speed_ups()
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), color="#0072b2", height=0.7)
    axes.bar_label(bars, fmt="{:.3g}×", padding=4)
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title("Speed-up over scikit-learn or hmmlearn with ten starts", loc="left")
    figure.savefig(DOCS_DIRECTORY / "images" / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
