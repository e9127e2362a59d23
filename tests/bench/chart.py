"""Draw sqldock's ratio to the best peer, for each workload and engine, as an SVG bar chart."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path

import report

# Middle tones, which stand out from both white and near black.
ENGINES = {
    "sqlite": ("SQLite", "#2f8fd8"),
    "postgres": ("Postgres", "#d9822b"),
    "mysql": ("MySQL", "#2a9d78"),
}
INK = "#767d86"
GOAL = 2
LONGEST = 10
WIDTH, LEFT, TOP, UNIT, BAR, GAP = 720, 185, 58, 48, 12, 10


def text(x: float, y: float, words: str, anchor: str = "start", size: int = 13) -> str:
    place = f'x="{x:g}" y="{y:g}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}">{escape(words)}</text>'


def bar(y: int, ratio: float, color: str) -> Iterator[str]:
    """A bar that is too long for the scale ends in a point."""
    length, height = round(min(ratio, LONGEST) * UNIT), BAR - 2
    point = 6 if ratio > LONGEST else 0
    end = f"l{point} {height // 2}l{-point} {height // 2}"
    yield f'<path d="M{LEFT} {y}h{length}{end}H{LEFT}z" fill="{color}"/>'
    label_x = LEFT + length + point + 4
    if -26 < label_x - (LEFT + GOAL * UNIT) < 3:  # The goal's line would cross the label.
        label_x = LEFT + GOAL * UNIT + 4
    yield text(label_x, y + height - 1, f"{ratio:.1f}×", size=11)


def draw(ratios: dict[str, dict[str, tuple[float, str]]]) -> str:
    title = "Times better than the best peer"
    shapes = [text(10, 20, title, size=15)]
    engines = [engine for engine in ENGINES if any(engine in row for row in ratios.values())]
    for place, engine in enumerate(engines):
        (name, color), x = ENGINES[engine], WIDTH - 95 * (len(engines) - place)
        shapes.append(f'<rect x="{x}" y="10" width="11" height="11" fill="{color}"/>')
        shapes.append(text(x + 16, 20, name))
    y = TOP
    for label, row in ratios.items():
        shapes.append(text(LEFT - 10, y + len(engines) * BAR / 2 + 3, label, "end"))
        for engine in engines:
            if engine in row:
                shapes += bar(y, row[engine][0], ENGINES[engine][1])
            y += BAR
        y += GAP
    goal = LEFT + GOAL * UNIT
    shapes.append(f'<path d="M{LEFT} {TOP - 6}V{y}" stroke="{INK}"/>')
    shapes.append(f'<path d="M{goal} {TOP - 6}V{y}" stroke="{INK}" stroke-dasharray="4 3"/>')
    shapes.append(text(goal, TOP - 11, f"{GOAL}×", "middle"))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {y + GAP}"'
        f' role="img" font-family="system-ui, sans-serif" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{title}</title>", *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a run's JSON lines")
    parser.add_argument("chart", type=Path, help="not written if the run compared nothing")
    args = parser.parse_args()
    results = [json.loads(line) for line in args.results.read_text().splitlines()]
    if ratios := report.ratios(results):
        args.chart.write_text(draw(ratios), encoding="utf-8")


if __name__ == "__main__":
    main()
