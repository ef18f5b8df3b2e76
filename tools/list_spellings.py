"""Writes the list of spellings in docs/broadcast.md from the table that fused functions use."""

import re
from pathlib import Path

from xops._broadcast.spellings.entries import Family
from xops._broadcast.spellings.table import TABLE

PLACES = {
    "np": "`np.`",
    "ndarray": "`ndarray.`",
    "torch": "`torch.`",
    "Tensor": "`Tensor.`",
    "F": "`F.`",
    "xp": "`xp.`",
}


def listing():
    rows = ["| Kind | In | Names |", "|---|---|---|"]
    for family in Family:
        entries = [entry for entry in TABLE.values() if entry.family is family and not entry.is_in_place]
        title = family.value
        for place, prefix in PLACES.items():
            if names := sorted(entry.name for entry in entries if entry.place == place):
                rows.append(f"| {title} | {prefix} | `{'`, `'.join(names)}` |")
                title = ""
    return "\n".join(rows) + "\n<!-- end -->"


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "docs" / "broadcast.md"
    text = re.sub(
        r"(?<=writes this table\. -->\n).*?<!-- end -->", listing(), page.read_text("utf-8"), flags=re.S
    )
    page.write_text(text, "utf-8")
