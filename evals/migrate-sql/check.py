import re
import sqlite3
from pathlib import Path
from unittest import TestCase

schema, seed, report = (Path(f"sql/{name}.sql").read_text() for name in ("1-schema", "2-seed", "3-report"))
code = re.sub(r"--.*|/\*[\s\S]*?\*/", "", schema + seed + report)
assert not re.search(r"(?i)`|auto_increment|\b(concat|if|date_format)\s*\(", code), "MySQL syntax is left"
db = sqlite3.connect(":memory:")
db.executescript(schema)
db.executescript(seed)
rows = db.execute(report).fetchall()
assert rows == [(1, "bolt/new", "2024-01", 4.5, "ok"), (2, "nut/new", "2024-03", 1, "low")], rows
INSERT = "INSERT INTO stock (sku, state, count, added) VALUES (?, ?, 1, '2024-06-01')"
db.execute(INSERT, ("cog", "used"))
for bad in [("nut", "new"), ("pin", "broken"), (None, "new")]:
    with TestCase().assertRaises(sqlite3.IntegrityError, msg=f"{bad} was accepted"):
        db.execute(INSERT, bad)
