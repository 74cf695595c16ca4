"""A proxy before the API that loses answers, as a network does."""

import contextlib
import http.server
import threading


@contextlib.contextmanager
def faulty_proxy(api, faults):
    """Passes each request on. While `faults` last, it answers with that status, or closes."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            ask = api.post if self.command == "POST" else lambda path, _: api.get(path)
            answer = ask(self.path, body)
            fault = faults.pop(0) if faults else answer.status
            if fault != "close":
                self.send_response(fault)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(answer.text.encode())

        do_GET = do_POST = relay

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
