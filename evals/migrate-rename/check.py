import re
from pathlib import Path

from shop import cart, catalog, commands

for path in [*Path("shop").glob("*.py"), Path("README.md")]:
    assert not re.search(r"\bget_item\b", path.read_text()), f"{path} has the old name"
assert catalog.find_product("mug") == ("mug", 800)
assert catalog.get_item_count() == commands.run("count") == 2
assert commands.run("show", "pen") == ("pen", 150)
assert cart.total(["mug", "pen", "pen"]) == 1100
assert all(name in Path("README.md").read_text() for name in ("find_product", "get_item_count"))
