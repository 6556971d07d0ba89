"""Serves 23 chapters of the Rustonomicon on loopback, and fails one of them.

    python3 serve.py [PORT]

The pages are those that rustup installs (`rustup component add rust-docs`). They are by the Rust Project
Developers, under the MIT licence or the Apache License 2.0.
"""

import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CHAPTERS = """safe-unsafe-meaning what-unsafe-does working-with-unsafe repr-rust exotic-sizes other-reprs aliasing
lifetimes subtyping dropck phantom-data borrow-splitting dot-operator transmutes drop-flags unchecked-uninit
destructors leaking exception-safety races send-and-sync atomics ffi""".split()
FAILING = "leaking"
SYSROOT = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
BOOK = Path(SYSROOT, "share/doc/rust/html/nomicon")


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        chapter = self.path.removeprefix("/").removesuffix(".html")
        if chapter == FAILING:
            self.send_error(500)
        elif chapter in CHAPTERS:
            self.page((BOOK / f"{chapter}.html").read_bytes())
        elif self.path == "/":
            self.page("".join(f'<p><a href="{name}.html">{name}</a>' for name in CHAPTERS).encode())
        else:
            self.send_error(404)

    def page(self, html: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(html)


if __name__ == "__main__":
    if not BOOK.is_dir():
        sys.exit(f"there is no {BOOK}; run `rustup component add rust-docs`")
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8023), Site)
    print(f"Serving http://127.0.0.1:{server.server_port}/", file=sys.stderr, flush=True)
    server.serve_forever()
