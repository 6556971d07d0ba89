"""Compares a batch's result, on standard input, with the case's answer.json.

Usage: labels.py [SHARE], where SHARE is the share of inputs that must match (default 1).
"""

import json
import math
import os
import sys
from pathlib import Path


def same(got: object, want: object) -> bool:
    """Strings match whatever their case and spacing, and numbers by value. Extra keys are ignored."""
    if isinstance(want, dict):
        return isinstance(got, dict) and all(key in got and same(got[key], want[key]) for key in want)
    if isinstance(want, list):
        return isinstance(got, list) and len(got) == len(want) and all(map(same, got, want))
    if isinstance(want, str):
        return isinstance(got, str) and "".join(got.casefold().split()) == "".join(want.casefold().split())
    if isinstance(want, (int, float)) and not isinstance(want, bool):
        return isinstance(got, (int, float)) and not isinstance(got, bool) and math.isclose(got, want)
    return got is want


def main() -> int:
    share = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    answer = json.loads(Path(os.environ["MUSTER_CASE"], "answer.json").read_bytes())
    try:
        result = json.loads(sys.stdin.buffer.read())
    except ValueError as error:
        sys.exit(f"the result is not JSON: {error}")
    if not isinstance(result, dict):
        sys.exit("the result is not an object of outputs by input name")
    wrong = [name for name in answer if not same(result.get(name), answer[name])]
    for name in wrong:
        print(f"{name}: got {json.dumps(result.get(name))}, want {json.dumps(answer[name])}")
    right = len(answer) - len(wrong)
    print(f"{right} of {len(answer)} inputs match")
    return 0 if right / len(answer) >= share else 1


if __name__ == "__main__":
    sys.exit(main())
