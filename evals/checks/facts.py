"""Passes if every regular expression given as an argument is found in the text on standard input.

Case, Markdown emphasis, line breaks, kinds of dash and the commas in 1,234 are ignored.
"""

import re
import sys


def main() -> int:
    patterns = sys.argv[1:]
    if not patterns:
        sys.exit("usage: facts.py PATTERN...")
    text = sys.stdin.buffer.read().decode(errors="replace")
    text = " ".join(re.sub(r"[*`]", "", text).split())
    text = re.sub(r"[\u2010-\u2015]", "-", text)
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    missing = [pattern for pattern in patterns if not re.search(pattern, text, re.IGNORECASE)]
    for pattern in missing:
        print(f"not found: {pattern}")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
