import json
import re
from pathlib import Path

import settings

assert not list(Path("conf").glob("*.ini")), "an INI file is left"
assert not re.search(r"(import|from) configparser", Path("settings.py").read_text())
WANT = {"dev": (8000, True, ["localhost"], 2.5), "prod": (443, False, ["a.example.com", "b.example.com"], 30)}
for name, want in WANT.items():
    web = {"port": want[0], "debug": want[1], "hosts": want[2], "timeout": want[3]}
    assert json.loads(Path(f"conf/{name}.json").read_text()) == {"web": web}, name
    assert settings.load(name) == want, name
