"""Draws docs/performance.svg from the first table of docs/performance.md."""

from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
JOBS, LEFT, WIDTH, TOP, ROW = 8, 200, 480, 64, 44
SERIES = (("No cache", "#b8bec6"), ("With jitcache", "#1f6fb2"))


def text(x: float, y: float, content: str, more: str = "") -> str:
    return f"<text x='{x:.0f}' y='{y}'{more}>{escape(content)}</text>"


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f"<rect x='{x}' y='{y}' width='{width:.1f}' height='15' fill='{colour}'/>"


lines = [it for it in (DOCS / "performance.md").read_text().splitlines() if it.startswith("| ")]
rows = [[cell.strip() for cell in line.split("|")[1:4]] for line in lines[1 : 1 + JOBS]]
scale = WIDTH / max(float(row[1].split()[0]) for row in rows)
parts = [
    f"<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{TOP + ROW * JOBS}'"
    " font-family='sans-serif' font-size='13'>",
    "<rect width='100%' height='100%' fill='white'/>",
    text(12, 24, "A job's first steps in a new container, on an H200", " font-size='16'"),
]
for at, (name, colour) in enumerate(SERIES):
    parts += [bar(LEFT + 120 * at, 36, 15, colour), text(LEFT + 120 * at + 21, 48, name)]
for number, (job, *cells) in enumerate(rows):
    parts.append(text(12, TOP + ROW * number + 20, job))
    for at, (cell, (_, colour)) in enumerate(zip(cells, SERIES, strict=True)):
        y, seconds = TOP + ROW * number + 16 * at, float(cell.split()[0])
        parts.append(bar(LEFT, y, seconds * scale, colour))
        parts.append(text(LEFT + seconds * scale + 6, y + 12, f"{seconds:.1f} s"))
(DOCS / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]))
