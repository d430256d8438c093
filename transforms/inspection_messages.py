"""A message transform: one inspection report, as a question about a scan and its answer."""

from dataclasses import dataclass
from pathlib import Path

from mmdata import DataError, Message, read_mesh


@dataclass(frozen=True)
class InspectionToMessages:
    """Reads rows such as `{"part": "bracket", "scan": "17.ply", "defects": ["crack", "burr"]}`."""

    scan_dir: Path

    def __call__(self, row):
        if not isinstance(row["defects"], list):
            # The dataset adds the row and the file.
            raise DataError("expected a list of defects", column="defects")
        question = [
            {"type": "mesh", "content": read_mesh(self.scan_dir / row["scan"])},
            {"type": "text", "content": f"What is wrong with this {row['part']}?"},
        ]
        answer = ", ".join(row["defects"]) or "nothing"
        return {"messages": [Message("user", question, masked=True), Message("assistant", answer)]}
