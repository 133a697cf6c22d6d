"""Write a job's tables and its page, at once or a part at a time."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mivfl_flwr.io.results import Results
from mivfl_flwr.report.page import Page


class Writer:
    def __init__(self, folder: Path) -> None:
        self._folder, self._page = folder, Page(folder)
        self._lines: dict[str, int] = {}

    def add(self, part: Results) -> None:
        with ThreadPoolExecutor(1) as beside:  # Arrow writes the tables without holding Python up
            tables = beside.submit(part.write, self._folder, self._lines)
            if len(part.predictions.columns):
                self._page.add(part)
            self._lines = tables.result()

    def finish(self, last: Results) -> None:
        """Add the last part, or the only one. Its metrics are those of the whole job."""
        self.add(last)
        if len(last.predictions.columns):
            self._page.write(last)
