"""Passes if every regular expression given as an argument is found in the text on standard input.

Those after --without must not be found. They are for words of the documents that no answer has a use for.
Case, Markdown emphasis, line breaks, kinds of dash and the commas in 1,234 are ignored.
"""

import argparse
import re
import sys


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="+")
    parser.add_argument("--without", nargs="+", default=[])
    args = parser.parse_args()
    text = sys.stdin.buffer.read().decode(errors="replace")
    text = " ".join(re.sub(r"[*`]", "", text).split())
    text = re.sub(r"[\u2010-\u2015]", "-", text)
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    missing = [pattern for pattern in args.patterns if not re.search(pattern, text, re.IGNORECASE)]
    for pattern in missing:
        print(f"not found: {pattern}")
    copied = [pattern for pattern in args.without if re.search(pattern, text, re.IGNORECASE)]
    for pattern in copied:
        print(f"copied from the documents: {pattern}")
    return 1 if missing or copied else 0


if __name__ == "__main__":
    sys.exit(main())
