"""A stand-in for Hugging Face on a loopback port."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "owner/tiny"
PAGE_ENTRIES = 3


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.served_instead = {}
        self.downloads = []  # (path, first byte asked for)
        self.token = None
        self.honours_ranges = True
        self.bytes_per_reply = None  # Then the connection breaks.
        self.replies_left = None  # Then downloads are refused.
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add_folder(self, folder):
        self.files |= {
            str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }

    def listing(self):
        return [
            {"type": "file", "path": path, "size": len(content)}
            | ({} if path.endswith(".json") else {"lfs": {"oid": hashlib.sha256(content).hexdigest()}})
            for path, content in self.files.items()
        ]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401)
        elif url.path == f"/api/models/{REPOSITORY}/tree/main":
            end = int(parse_qs(url.query).get("cursor", [0])[0]) + PAGE_ENTRIES
            link = {"Link": f'<{hub.url}{url.path}?cursor={end}>; rel="next"'} if end < len(hub.files) else {}
            self.reply(200, json.dumps(hub.listing()[end - PAGE_ENTRIES : end]).encode(), link)
        elif url.path.startswith(f"/{REPOSITORY}/resolve/main/"):
            self.reply(302, headers={"Location": "/blobs/" + url.path.split("/", 5)[5]})
        elif url.path.startswith("/blobs/") and hub.replies_left != 0:
            self.send_file(unquote(url.path.removeprefix("/blobs/")))
        else:
            self.reply(404)

    def send_file(self, path):
        hub = self.server
        content = hub.served_instead.get(path, hub.files[path])
        first = int(re.search(r"\d+", self.headers["Range"] or "0")[0])
        hub.downloads.append((path, first))
        hub.replies_left = hub.replies_left and hub.replies_left - 1
        if first and hub.honours_ranges:
            part = {"Content-Range": f"bytes {first}-{len(content) - 1}/{len(content)}"}
            self.reply(206, content[first:], part, hub.bytes_per_reply)
        else:
            self.reply(200, content, sent_bytes=hub.bytes_per_reply)

    def reply(self, status, body=b"", headers=None, sent_bytes=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent_bytes])

    def log_message(self, *_):
        pass
