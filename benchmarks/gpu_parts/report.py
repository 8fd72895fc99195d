"""The report, as text and as JSON lines. Every line is on disk at once."""

import json


class Report:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._text, self._rows = folder / "report.txt", folder / "report.jsonl"
        for path in (self._text, self._rows):
            path.write_text("")

    def add(self, part, what, verdict="", **facts):
        """A verdict in capitals is a bad one."""
        shown = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in facts.items())
        line = f"{part:15}{verdict:8}{what}  {' '.join(shown)}".rstrip()
        print(line, flush=True)
        row = json.dumps({"part": part, "what": what, "verdict": verdict, **facts})
        for path, text in ((self._text, line), (self._rows, row)):
            with path.open("a") as file:
                print(text, file=file)

    def rows(self):
        return list(map(json.loads, self._rows.read_text().splitlines()))
