"""A Hugging Face Hub with one model, on loopback, as the job has no network."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FILES = {"config.json": b'{"inputs": 4}', "tokenizer/vocab.txt": b"one\ntwo\n"}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(self.path.partition("/resolve/")[2].partition("/")[2], b"")
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", "c0" * 20)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def start_hub():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
