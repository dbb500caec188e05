"""What compare.py measured, as a table and as a chart."""

import math
from dataclasses import dataclass, field
from html import escape

OURS = "convlane"
# The peer whose error sets the limit, and how many times that error ours may be.
REFERENCE = "pytorch"
ERROR_LIMITS = {"fp16": 1.5, "fp32": 4.0}
# Past this relative error an output is wrong, and its time means nothing.
BROKEN = {"fp16": 0.05, "fp32": 1e-3}

TITLES = {
    OURS: "convlane",
    "cudnn": "convlane on cuDNN",
    "pytorch": "PyTorch + cuDNN",
    "compile": "torch.compile",
    "xla": "XLA",
}
COLOURS = dict(zip(TITLES, ["#0969da", "#9ec5f5", "#c4c9cf", "#949ba3", "#656d76"], strict=True))


@dataclass
class Result:
    """One row. A contender that failed has a reason in place of its figures."""

    title: str
    precision: str
    micros: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def add(self, contender: str, micros: float, error: float | None) -> None:
        if error is None:
            self.micros[contender] = micros
        elif error <= BROKEN[self.precision]:
            self.micros[contender] = micros
            self.errors[contender] = error
        else:
            self.failures[contender] = f"its output is wrong, with an error of {error:.2g}"

    def speedup(self) -> float | None:
        peers = [micros for name, micros in self.micros.items() if name not in (OURS, "cudnn")]
        return min(peers) / self.micros[OURS] if peers and OURS in self.micros else None

    def problems(self) -> list[str]:
        found = [f"{TITLES[name]} failed: {reason}" for name, reason in self.failures.items()]
        limit = ERROR_LIMITS[self.precision]
        if self.errors.get(OURS, 0) > limit * self.errors.get(REFERENCE, math.inf):
            found.append(f"convlane's error is more than {limit} times PyTorch's")
        return [f"{self.title}: {problem}" for problem in found]


def contenders(results: list[Result]) -> list[str]:
    return [name for name in TITLES if any(name in result.micros for result in results)]


def table(device: str, results: list[Result]) -> str:
    def cell(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    names = contenders(results)
    heads = [TITLES[name] for name in names] + ["speed-up", "our error", "PyTorch's error"]
    lines = [
        f"Microseconds on {device}. The speed-up is over the best peer.",
        "",
        "| network | " + " | ".join(heads) + " |",
        "|---|" + "--:|" * len(heads),
    ]
    for result in results:
        cells = [cell(result.micros.get(name), "{:.0f}") for name in names]
        cells.append(cell(result.speedup(), "**{:.2f}x**"))
        cells += [cell(result.errors.get(name), "{:.1e}") for name in (OURS, REFERENCE)]
        lines.append(f"| {result.title} | " + " | ".join(cells) + " |")
    speedups = [speedup for result in results if (speedup := result.speedup())]
    if len(speedups) > 1:
        mean = math.prod(speedups) ** (1 / len(speedups))
        lines += ["", f"The geometric mean of these {len(speedups)} speed-ups is {mean:.2f}x."]
    return "\n".join(lines) + "\n"


def chart(device: str, results: list[Result]) -> str:
    """Bars of time, with each network on a scale of its own."""
    width, left, longest, bar, gap = 820, 290, 440, 14, 14
    names = contenders(results)

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'

    def box(x: float, y: float, length: float, name: str) -> str:
        size = f'width="{length:.1f}" height="{bar - 2}"'
        return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{COLOURS[name]}"/>'

    bold = 'font-weight="bold"'
    parts = [text(16, 26, f"Microseconds for one batch on {device}; shorter is better", bold)]
    for index, name in enumerate(names):
        x = 16 + 155 * index
        parts += [box(x, 40, bar - 2, name), text(x + bar + 4, 50, TITLES[name])]
    y = 72
    for result in results:
        if not result.micros:
            continue
        parts.append(text(16, y + 10, result.title, bold))
        if speedup := result.speedup():
            parts.append(text(16, y + 26, f"{speedup:.2f}x the speed of the best peer"))
        for name in names:
            if name in result.micros:
                length = longest * result.micros[name] / max(result.micros.values())
                parts.append(box(left, y, length, name))
                parts.append(text(left + length + 6, y + 10, f"{result.micros[name]:.0f}"))
            y += bar
        y += gap
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y}" '
        f'viewBox="0 0 {width} {y}" font-family="sans-serif" font-size="12" fill="#1f2328">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *parts, "</svg>"]) + "\n"
