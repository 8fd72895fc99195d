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
    """`figures` are seconds by runtime. The ratio is the peer's over ours."""

    work: str
    figures: dict
    peer: str
    target: float
    notes: dict = field(default_factory=dict)

    @property
    def ratio(self):
        return self.figures[self.peer] / self.figures[OURS]

    @property
    def missed(self):
        return self.ratio < self.target

    def __str__(self):
        cells = "; ".join(f"{name} {self.cell(name)}" for name in self.figures | self.notes)
        verdict = f"{self.ratio:.2f}x {self.peer}, target {self.target:.3g}x"
        return f"{self.work}: {verdict}{', MISSED' * self.missed} ({cells})"

    def cell(self, name):
        if (figure := self.figures.get(name)) is None:
            return self.notes.get(name, "")
        return duration(figure)


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def markdown(lines):
    """Return a table of which the first line is the head."""
    lines = [lines[0], ["---"] * len(lines[0]), *lines[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table(rows):
    names = list(dict.fromkeys([OURS, *(name for row in rows for name in row.figures)]))
    notes = list(dict.fromkeys(name for row in rows for name in row.notes if name not in names))
    lines = [["work", *names, "ratio", *notes]]
    for row in rows:
        ratio = f"**{row.ratio:.1f}x** {row.peer}"
        lines.append([row.work, *map(row.cell, names), ratio, *map(row.cell, notes)])
    return markdown(lines)


def machine():
    info, facts = Path("/proc/cpuinfo"), describe()
    fields = dict(re.findall(r"(model name|cpu family|model)\s*: (.*)", info.read_text()))
    name = fields.get("model name", platform.machine())
    processor = f"{name} (family {fields.get('cpu family')}, model {fields.get('model')})"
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


def chart(ratios, peer):
    """Draw how many times as fast as `peer` we are on each network."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.9 + 0.36 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([*ratios][::-1], [*ratios.values()][::-1], color="#3b7dd8")
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.set(xlabel=f"times as fast as {peer}", xmargin=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "media/performance.png", dpi=110, metadata={"Software": None})
