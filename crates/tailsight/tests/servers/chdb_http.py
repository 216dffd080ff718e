"""ClickHouse's HTTP interface, as far as the tests and the benchmark need it, around chDB.

Usage: chdb_http.py FOLDER PORT. It listens on loopback, and prints its URL. With
CHDB_LOGIN=USER:PASSWORD in the environment, queries need that login.
"""

import base64
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb import session

NOT_SETTINGS = {"default_format", "wait_end_of_query"}
LOGIN = os.environ.get("CHDB_LOGIN")

engine = session.Session(sys.argv[1])
one_at_a_time = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if urlsplit(self.path).path in ("/", "/ping"):
            self.reply(200, b"Ok.\n")
        else:
            self.reply(404, b"There is no handle here")

    def do_POST(self):
        sql = self.rfile.read(int(self.headers["Content-Length"])).decode()
        given = self.headers.get("Authorization", "").removeprefix("Basic ")
        given = base64.b64decode(given).decode()
        if LOGIN and given != LOGIN:
            self.reply(
                403,
                f"Code: 516. DB::Exception: {given}: Authentication failed".encode(),
            )
            return
        parameters = dict(parse_qsl(urlsplit(self.path).query))
        settings = [
            f"{k}='{v}'" for k, v in parameters.items() if k not in NOT_SETTINGS
        ]
        if settings:
            sql += " SETTINGS " + ", ".join(settings)
        try:
            with one_at_a_time:
                rows = engine.query(
                    sql, parameters.get("default_format", "TabSeparated")
                )
                body = rows.bytes() if rows is not None else b""
        except RuntimeError as error:
            self.reply(500, re.sub(r"^.*?(?=Code: )", "", str(error)).encode())
        else:
            self.reply(200, body)

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
