"""A Hub on loopback, with large files on a second port as the real one keeps them elsewhere."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from huggingface_hub.constants import DEVICE_CODE_OAUTH_CLIENT_ID

REPO = "acme/tiny"
LARGE = (".safetensors", ".bin", ".parquet")


class Request(NamedTuple):
    method: str
    name: str
    at_hub: bool
    headers: dict


class MockHub:
    """Serves `files`. `faults[method, name]` lists what to do instead for the next requests:

    a (status, headers) pair, "cut" to break off halfway, "corrupt", "whole" to ignore a Range,
    or an event to wait for. A data set's listing goes by the name "listing", the pages of its tree
    by "tree", and the renewal of a login by "oauth". `logins` maps each refresh token, which is
    good for one use, to the answer for it.
    """

    def __init__(self, files, kind="model"):
        self.files = dict(files)
        self.page = REPO if kind == "model" else f"datasets/{REPO}"
        self.has_every_name = False
        self.card = {}
        self.commit = "1" * 40
        self.most_siblings = None
        self.page_size = 3
        self.logins = {}
        self.faults = {}
        self.requests = []
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def handle_method(self):
                hub.answer(self)

            do_GET = do_HEAD = do_POST = handle_method

            def log_message(self, *arguments):
                pass

        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.endpoint, self.storage = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        for server in self.servers:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def downloads(self, name):
        return [r for r in self.requests if r.method == "GET" and r.name == name and not r.at_hub]

    def etag(self, name):
        body = self.files[name]
        if name.endswith(LARGE):
            return hashlib.sha256(body).hexdigest()
        return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()

    def list_tree(self, handler):
        url = urlsplit(handler.path)
        query = parse_qs(url.query)
        folders = sorted({path.rpartition("/")[0] for path in self.files} - {""})
        entries = [{"type": "directory", "path": path, "oid": "0" * 40} for path in folders]
        for path, body in self.files.items():
            entries.append({"type": "file", "path": path, "size": len(body), "oid": "0" * 40})
        if query.get("recursive", [""])[0].lower() != "true":
            entries = [entry for entry in entries if "/" not in entry["path"]]
        start = int(query.get("cursor", [0])[0])
        end, headers = start + self.page_size, {}
        if end < len(entries):
            headers["Link"] = f'<{self.endpoint}{url.path}?recursive=true&cursor={end}>; rel="next"'
        send(handler, 200, headers, json.dumps(entries[start:end]).encode())

    def renew_login(self, handler):
        self.requests.append(Request("POST", "oauth", True, dict(handler.headers)))
        form = parse_qs(handler.rfile.read(int(handler.headers["Content-Length"])).decode())
        is_right = (handler.path, form["grant_type"], form["client_id"]) == (
            "/oauth/token",
            ["refresh_token"],
            [DEVICE_CODE_OAUTH_CLIENT_ID],
        )
        answer = self.logins.pop(form["refresh_token"][0], None) if is_right else None
        body = json.dumps(answer or {"error": "invalid_grant"}).encode()
        send(handler, 200 if answer else 400, {}, body)

    def answer(self, handler):
        method, at_hub = handler.command, handler.server is self.servers[0]
        if method == "POST":
            return self.renew_login(handler)
        lists = handler.path.startswith(("/api/datasets/", "/api/models/"))
        is_tree = lists and "/tree/" in handler.path
        marker = "/tree/" if is_tree else "/revision/" if lists else "/resolve/"
        page, _, rest = handler.path.partition("?")[0].partition(marker)
        revision, _, name = rest.partition("/")
        name = unquote(name if at_hub else handler.path[1:])
        name = "tree" if is_tree else "listing" if lists else name
        self.requests.append(Request(method, name, at_hub, dict(handler.headers)))
        is_last_hop = (
            method == "HEAD" or lists or not at_hub or "/api/resolve-cache/" in handler.path
        )
        faults = self.faults.get((method, name))
        fault = faults.pop(0) if faults and is_last_hop else None
        if isinstance(fault, threading.Event):
            fault.wait(60)
        if isinstance(fault, tuple):
            return send(handler, *fault)

        headers = {"X-Repo-Commit": self.commit}
        if at_hub and not self.has_every_name and not page.endswith(f"/{self.page}"):
            return send(handler, 401, {"X-Error-Code": "RepoNotFound"})
        if at_hub and revision not in ("main", "refs%2Fpr%2F1", self.commit):
            return send(handler, 404, {"X-Error-Code": "RevisionNotFound"})
        if is_tree:
            return self.list_tree(handler)
        if lists:
            siblings = [{"rfilename": path} for path in self.files][: self.most_siblings]
            listing = {"id": REPO, "sha": self.commit, "siblings": siblings, "cardData": self.card}
            return send(handler, 200, {}, json.dumps(listing).encode())
        if name not in self.files:
            return send(handler, 404, headers | {"X-Error-Code": "EntryNotFound"})
        body = self.files[name]
        if at_hub and name.endswith(LARGE):
            headers |= {"X-Linked-Etag": f'"{self.etag(name)}"', "X-Linked-Size": len(body)}
            return send(handler, 302, headers | {"Location": f"{self.storage}/{quote(name)}"})
        if at_hub and "/api/resolve-cache/" not in handler.path:
            location = f"/api/resolve-cache/{self.page}/resolve/{self.commit}/{quote(name)}"
            return send(handler, 307, headers | {"Location": location})

        status, headers = 200, headers | {"ETag": f'W/"{self.etag(name)}"'}
        if "Range" in handler.headers and fault != "whole":
            start = int(handler.headers["Range"][len("bytes=") : -1])
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        if fault == "corrupt":
            body = body[::-1]
        headers["Content-Length"] = len(body)
        return send(handler, status, headers, body[: len(body) // 2] if fault == "cut" else body)


def send(handler, status, headers, body=b""):
    try:
        handler.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            handler.send_header(name, str(value))
        handler.end_headers()
        if handler.command != "HEAD":
            handler.wfile.write(body)
    except ConnectionError:
        pass  # the client has given up, as some tests want it to
