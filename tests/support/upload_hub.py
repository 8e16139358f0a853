"""The Hub's side of an upload, on loopback, as huggingface_hub's source expects it."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from support.mock_hub import send

WRITER, READER = "hf_writer", "hf_reader"
LARGE_BYTES, PART_BYTES = 8000, 20000


class UploadHub:
    """`faults` maps the start of a path to the statuses that its next requests get."""

    def __init__(self):
        self.private, self.branches, self.objects, self.parts = {}, {}, {}, {}
        self.faults, self.uploads = {}, []
        hub = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle_method(self):
                hub.answer(self)

            do_GET = do_POST = do_PUT = handle_method

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    def answer(self, handler):
        path = urlsplit(handler.path).path
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        token = handler.headers.get("Authorization", "").removeprefix("Bearer ")
        for start, statuses in self.faults.items():
            if path.startswith(start) and statuses and (status := statuses.pop(0)):
                return send(handler, status, {})
        if path.startswith("/storage/"):
            assert not token, "a signed address got the token"
            return self.store(handler, path.split("/")[2:], body)
        writes = handler.command == "POST" or path.endswith("/write")
        if token != WRITER and not path.startswith("/complete") and (writes or token != READER):
            return send(handler, 403 if token == READER else 401, {}, b'{"error": "No rights"}')
        status, answer = self.route(path, body)
        return send(
            handler, status, {"Content-Type": "application/json"}, json.dumps(answer).encode()
        )

    def store(self, handler, names, body):
        self.uploads.append(names)
        if len(names) == 1:
            self.objects[names[0]] = body
        tag = hashlib.md5(body).hexdigest()
        self.parts[tag] = body
        send(handler, 200, {"ETag": tag})

    def route(self, path, body):
        if path == "/api/whoami-v2":
            return 200, {"name": "me", "type": "user"}
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            return self.create(json.loads(body))
        if path == "/complete":
            done = json.loads(body)
            assert [part["partNumber"] for part in done["parts"]] == [
                *range(1, len(done["parts"]) + 1)
            ]
            self.objects[done["oid"]] = b"".join(self.parts[part["etag"]] for part in done["parts"])
            return 200, {}
        if path == "/verify":
            oid = json.loads(body)["oid"]
            return (200 if hashlib.sha256(self.objects[oid]).hexdigest() == oid else 422), {}
        if path.endswith(".git/info/lfs/objects/batch"):
            return 200, {"objects": list(map(self.actions_for, json.loads(body)["objects"]))}
        repo, action, name = re.fullmatch(
            r"/api/models/([^/]+/[^/]+)/?([^/]*)/?(.*)", path
        ).groups()
        return self.act(repo, action, unquote(name), body) if repo in self.private else (404, {})

    def create(self, wish):
        repo = f"{wish['organization'] or 'me'}/{wish['name']}"
        answer = {"url": f"{self.endpoint}/{repo}"}
        if repo in self.private:
            return 409, answer
        self.private[repo] = wish.get("visibility") == "private"
        self.branches[repo, "main"] = {".gitattributes": b""}
        return 200, answer

    def actions_for(self, wanted):
        oid, count = wanted["oid"], -(-wanted["size"] // PART_BYTES)
        if oid in self.objects:
            return wanted
        upload = {"href": f"{self.endpoint}/storage/{oid}"}
        if count > 1:
            parts = {f"{i + 1:05}": f"{upload['href']}/{i}" for i in range(count)}
            upload = {
                "href": f"{self.endpoint}/complete",
                "header": parts | {"chunk_size": str(PART_BYTES)},
            }
        return wanted | {
            "actions": {"upload": upload, "verify": {"href": f"{self.endpoint}/verify"}}
        }

    def act(self, repo, action, name, body):
        if action == "auth-check":
            return 200, {}
        if action == "branch":
            if (repo, name) in self.branches:
                return 409, {}
            self.branches[repo, name] = dict(self.branches[repo, "main"])
            return 200, {}
        files = self.branches[repo, name or "main"]
        if action == "preupload":
            modes = [
                file
                | {
                    "uploadMode": "lfs" if file["size"] > LARGE_BYTES else "regular",
                    "shouldIgnore": False,
                }
                for file in json.loads(body)["files"]
            ]
            return 200, {"files": modes}
        if action == "commit":
            self.commit(files, [json.loads(line) for line in body.splitlines()])
            return 200, {"commitUrl": f"{self.endpoint}/{repo}/commit/1", "commitOid": "1" * 40}
        siblings = [{"rfilename": file} for file in files]
        return 200, {
            "id": repo,
            "sha": "1" * 40,
            "private": self.private[repo],
            "siblings": siblings,
        }

    def commit(self, files, lines):
        assert lines[0]["key"] == "header" and lines[0]["value"]["summary"]
        for line in lines[1:]:
            value = line["value"]
            if line["key"] == "deletedFile":
                del files[value["path"]]
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.objects[value["oid"]]
            else:
                files[value["path"]] = base64.b64decode(value["content"])
