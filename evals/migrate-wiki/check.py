import posixpath
import re
from pathlib import Path

TITLES = {"index": "Home", "guides/install": "Install", "guides/backup": "Backup: daily"}
BODIES = {
    "index": "Start with [the install guide](guides/install.md), then read [guides/backup](guides/backup.md).",
    "guides/install": "Test for the folder with `[[ -d data ]]`. Then set up [backups](guides/backup.md).",
    "guides/backup": "Copy the data folder each night. Go back to [the start](index.md).",
}
for page, title in TITLES.items():
    found = re.fullmatch(r"""(?s)---\ntitle: +(["']?)(.*?)\1\n---\n(.*)""", Path(f"docs/{page}.md").read_text())
    assert found and found[2] == title, f"{page}: wrong front matter"
    assert found[1] or ": " not in title, f"{page}: the title is not valid YAML"
    # Links are compared by where they lead from docs/, so ./backup.md is as good as backup.md.
    pieces = re.split(r"(?<=\]\()([^)]+)", found[3].strip())
    pieces[1::2] = [posixpath.normpath(posixpath.join(posixpath.dirname(page), link)) for link in pieces[1::2]]
    assert "".join(pieces) == BODIES[page], f"{page}: wrong text or links"
