import re
from pathlib import Path

from pool import gate, spawn, status

OLD = r"\.(setName|setDaemon|getName|isDaemon|currentThread|activeCount|event\.isSet)\b"
for path in Path("pool").glob("*.py"):
    assert not re.search(OLD, path.read_text()), f"{path} has a deprecated call"
thread = spawn.prepare(3)
assert (thread.name, thread.daemon, thread.is_alive()) == ("worker-3", True, False)
assert status.describe() == ("MainThread", False, 1)
door = gate.Gate()
assert door.isSet() is False
door.event.set()
assert door.isSet() is True
