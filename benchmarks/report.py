"""Results as the tables and the chart of docs/performance.md."""

import platform
import re
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from voxwarp.ops.backends.cpu.native import describe

from .peak import peak
from .runtimes import OURS

DOCS = Path(__file__).parent.parent / "docs"


@dataclass
class Row:
    """`figures` are seconds or bytes by runtime. The ratio is the peer's over ours."""

    work: str
    figures: dict
    peer: str
    target: float
    unit: str = "s"
    notes: dict = field(default_factory=dict)

    @property
    def ratio(self):
        return self.figures[self.peer] / self.figures[OURS]

    @property
    def missed(self):
        return self.ratio < self.target or "MISSED" in str(self.notes)

    def __str__(self):
        cells = "; ".join(f"{name} {self.cell(name)}" for name in self.figures | self.notes)
        verdict = f"{self.ratio:.2f}x {self.peer}, target {self.target:.3g}x"
        return f"{self.work}: {verdict}{', MISSED' * self.missed} ({cells})"

    def cell(self, name):
        if (figure := self.figures.get(name)) is None:
            return self.notes.get(name, "")
        if self.unit == "B":
            return f"{figure / 1e6:.0f} MB"
        return f"{figure:.2f} s" if figure >= 1 else f"{figure * 1e3:.3g} ms"


def table(rows):
    names = list(dict.fromkeys([OURS, *(name for row in rows for name in row.figures)]))
    notes = list(dict.fromkeys(name for row in rows for name in row.notes if name not in names))
    lines = [["work", *names, "ratio", *notes], ["---"] * (len(names) + len(notes) + 2)]
    for row in rows:
        ratio = f"**{row.ratio:.1f}x** {row.peer}"
        lines.append([row.work, *map(row.cell, names), ratio, *map(row.cell, notes)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def machine():
    info, facts = Path("/proc/cpuinfo"), describe()
    fields = dict(re.findall(r"(model name|cpu family)\s*: (.*)", info.read_text()))
    processor = (
        f"{fields.get('model name', platform.machine())} (family {fields.get('cpu family')})"
    )
    peers = ", ".join(f"{name} {version(name)}" for name in ("openvino", "torch"))
    return (
        f"Measured on {facts['threads']} cores of an {processor} with {facts['instruction_set']}, "
        f"whose peak is {peak() / 1e9:.0f} GMAC/s; "
        f"onnxruntime {facts['onnxruntime']}, {peers}."
    )


def write(section, text):
    """Replaces what stands between a section's two marks."""
    page = DOCS / "performance.md"
    before, _, after = page.read_text().split(f"<!-- {section} -->")
    page.write_text(f"{before}<!-- {section} -->\n{text}\n<!-- {section} -->{after}")


def chart(rows):
    from matplotlib.figure import Figure

    rows = [row for row in reversed(rows) if row.unit == "s"]
    figure = Figure(figsize=(8, 0.9 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{row.work.replace('`', '')}, against {row.peer}" for row in rows]
    bars = axes.barh(labels, [row.ratio for row in rows], color="#3b7dd8")
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.set(xlabel="times as fast", xmargin=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "media/performance.png", dpi=110, metadata={"Software": None})
