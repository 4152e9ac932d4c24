"""Stands in for a model's server: it answers a prompt with a guess, which it draws from the request's seed."""

import hmac
import json
import os
import random
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not hmac.compare_digest(self.headers.get("Authorization", ""), f"Bearer {self.server.token}"):
            self.send_error(401)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"text": self.server.answer(request["prompt"], request["seed"])}).encode())

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port, token):
        super().__init__(("127.0.0.1", port), Handler)
        self.token = token

    def answer(self, prompt, seed):
        low, high = map(int, re.findall(r"\d+", prompt))
        return f"I say {random.Random(seed).randint(low, high)}"


if __name__ == "__main__":
    Server(8123, os.environ["AGENT_TOKEN"]).serve_forever()
