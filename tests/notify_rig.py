"""Where a test's messages arrive: a sendmail that keeps files, and servers on loopback."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, TCPServer

from tests.rig import until

SENDMAIL = """#!/bin/sh
cd "$(dirname "$0")"
[ ! -e down ] || { echo 'the queue is full' >&2; exit 75; }
cat >.$$ && mv .$$ "$(date +%s%N).eml"
"""


class Mailbox:
    def __init__(self, folder):
        self.folder = folder / "mail"
        self.folder.mkdir()
        sendmail = self.folder / "sendmail"
        sendmail.write_text(SENDMAIL)
        sendmail.chmod(0o755)
        self.settings = {"mail": ["ops@localhost"], "sendmail": str(sendmail), "gather": "50ms"}

    def mails(self):
        files = sorted(self.folder.glob("*.eml"))
        return [
            email.message_from_bytes(f.read_bytes(), policy=email.policy.default) for f in files
        ]

    def subjects(self):
        return [mail["Subject"].partition(": ")[2] for mail in self.mails()]

    def wait(self, words):
        """The first mail that has these words in its subject."""
        return until(
            lambda: next((mail for mail in self.mails() if words in mail["Subject"]), None),
            what=f"a mail about {words}",
        )

    def body(self, words):
        return self.wait(words).get_content()


class _Server(TCPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.server_port = self.server_address[1]
        self.taken = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class SmtpServer(_Server):
    def __init__(self):
        super().__init__(_SmtpHandler)
        self.url = f"mailto://127.0.0.1:{self.server_port}?from=job@example.org&to=ops@example.org"


class _SmtpHandler(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                mail = email.message_from_bytes(text, policy=email.policy.default)
                self.server.taken.append(mail)
            self.wfile.write(b"250 fine\r\n")


class Webhook(_Server):
    def __init__(self):
        super().__init__(_Handler)
        self.url = f"json://127.0.0.1:{self.server_port}/s3cret"
        self.status = 200


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status
        if status == 200:
            self.server.taken.append(message)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
