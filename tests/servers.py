"""Stand-ins, on loopback, for the services that tests cannot reach."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit


@contextmanager
def serving(respond, port=0):
    """Yields a URL. `respond(request)` returns a status, a body (bytes, or anything as JSON) and perhaps headers."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = unquote(urlsplit(self.path).path)
            status, content, *extra = respond(SimpleNamespace(path=path, body=body, headers=self.headers, url=url))
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {
                    "Content-Length": len(data),
                    "Content-Type": "application/json",
                    **dict(*extra),
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data * (self.command != "HEAD"))

        do_GET = do_HEAD = do_POST = answer

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128  # a connection that finds the queue full is tried again only after a second

    with Server(("127.0.0.1", port), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


def completion(text, finish_reason="stop", usage=None, **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": usage}


class Hub:
    """Enough of the Hugging Face Hub to upload a folder, and to load any of its commits again."""

    def __init__(self):
        self.commits = {}  # repo → commit → path → content
        self.private, self.branches = {}, set()

    def __call__(self, request):
        if request.path == "/api/repos/create":
            asked = json.loads(request.body)
            repo = f"{asked['organization']}/{asked['name']}"
            self.commits.setdefault(repo, {"0" * 40: {}})
            self.private.setdefault(repo, bool(asked.get("private")) or asked.get("visibility") == "private")
            return 200, {"url": f"{request.url}/{'datasets/' * (asked.get('type') == 'dataset')}{repo}"}
        if request.path == "/api/validate-yaml":
            return 200, {}
        route = re.fullmatch(r"(?:/api)?(?:/datasets|/models)?/([^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", request.path)
        repo, action, revision, path = route.groups() if route else [""] * 4
        if repo not in self.commits:
            return 401, {}, {"X-Error-Code": "GatedRepo" if "gated" in repo else "RepoNotFound"}
        if action == "branch":
            self.branches.add(revision)
            return 200, {}
        commit = self.latest(repo) if revision in ("", "main", *self.branches) else revision
        if commit not in self.commits[repo]:
            return 404, {}, {"X-Error-Code": "RevisionNotFound"}
        files = self.commits[repo][commit]

        if action == "preupload":
            asked = json.loads(request.body)["files"]
            return 200, {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in asked]}
        if action == "commit":
            changed = dict(files)
            for line in map(json.loads, request.body.splitlines()):
                if line["key"] == "file":
                    changed[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del changed[line["value"]["path"]]
            commit = hashlib.sha1(commit.encode() + request.body).hexdigest()
            self.commits[repo][commit] = changed
            return 200, {"commitUrl": f"{request.url}/{repo}/commit/{commit}", "commitOid": commit}
        if action == "resolve" and path in files:
            return 200, files[path], {"X-Repo-Commit": commit, "ETag": hashlib.sha1(files[path]).hexdigest()}
        if action == "resolve":
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        if action in ("tree", "paths-info"):
            listed = [{"type": "file", "path": name, "size": len(data), "oid": ""} for name, data in files.items()]
            asked = unquote(request.body.decode())
            return 200, [item for item in listed if (item["path"] in asked if asked else item["path"].startswith(path))]
        siblings = [{"rfilename": name} for name in files]
        return 200, {"id": repo, "sha": commit, "private": self.private[repo], "siblings": siblings}

    def latest(self, repo):
        return list(self.commits[repo])[-1]

    def files(self, repo):
        return self.commits[repo][self.latest(repo)]
