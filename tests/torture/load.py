"""A steady mix of every kind of job, through every way in, that notes what was acknowledged."""

import http.client
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.torture import ledger
from tests.web.rig import Api


class Load:
    def __init__(self, site, random):
        self.site, self._random, self.api = site, random, Api(site)
        self.sent = {}  # the task of each job, by name
        self.awaited = set()  # the ids of jobs with a callback and a reply
        self.bad_files = []
        self.called_back = called_back = set()
        self._names = itertools.count()
        self._over = threading.Event()
        self._senders = [threading.Thread(target=each) for each in (self._drop, self._post)]

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(length := int(self.headers["Content-Length"]))
                if len(body) == length:
                    called_back.add(json.loads(body)["id"])
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a sender that was killed
        self._address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.configure(schedules={"beat": {"task": "tick", "every": "1s"}})

    def configure(self, **settings):
        self.site.configure(
            ledger.TASKS, workers=3, outbound={"allow": [self._address]}, **settings
        )

    def start(self):
        for sender in self._senders:
            sender.start()

    def stop(self):
        self._over.set()
        for sender in self._senders:
            if sender.is_alive():
                sender.join()

    def audit(self, kills):
        """Let all that was sent end, check it, and stop the daemon. Returns the figures."""
        site = self.site
        self.stop()
        self.configure()
        site.ask("reload")
        ledger.drain(site, 1800)  # a busy machine falls behind in a long trial
        figures = ledger.audit(site, self.sent, kills)
        assert self.awaited <= self.called_back
        assert all(site.reply(id)["id"] == id for id in self.awaited)
        rejected = {file.name.partition(".json")[0] for file in site.rejected.iterdir()}
        assert {name.partition(".json")[0] for name in self.bad_files} <= rejected
        assert "Traceback" not in site.log()
        site.stop()
        assert ledger.rows(site, "PRAGMA integrity_check") == [("ok",)]
        return figures

    def close(self):
        self.stop()
        self._server.shutdown()
        self._server.server_close()

    def _job(self, task="work", **args):
        """With no id, so that nothing hides a job that was accepted twice."""
        name = f"n{next(self._names)}"
        self.sent[name] = task
        return {"task": task, "args": {"name": name, **args}}

    def _drop(self):
        site, job = self.site, self._job
        while not self._over.wait(self._random.uniform(0, 0.03)):
            kind = self._random.randrange(12)
            if kind == 0:
                site.drop([job() for _ in range(self._random.randrange(2, 100))])
            elif kind == 1:
                self.bad_files.append(site.drop([job(), {"task": "none"}, job()]).name)
            elif kind == 2:
                (site.incoming / f"{next(self._names)}.jsonl").write_text(json.dumps(job()))
            elif kind == 3:
                site.drop({"task": "fan", "args": [job(), job("once"), job(seconds=0.01)]})
            elif kind == 4:
                site.drop(job("units", count=3))
            elif kind == 5:
                id, url = f"called-{next(self._names)}", f"http://{self._address}/"
                site.drop({**job(), "id": id, "callback": url, "reply": True})
                self.awaited.add(id)
            elif kind == 6:
                site.drop(job("child"))
            elif kind == 7:
                site.drop({**job(seconds=0.005), "lock": "one"})
            else:
                seconds = self._random.choice([0, 0, 0.03])
                site.drop(job("once" if kind < 10 else "work", seconds=seconds))

    def _post(self):
        """A job that got no answer is sent again under its id, as the manual says."""
        job = None
        while not self._over.wait(0.03):
            name = job["id"] if job else f"h{next(self._names)}"
            job = job or {"id": name, "task": "once", "args": {"name": name}}
            try:
                if self.api.post("/jobs", job).status < 300:
                    self.sent[name], job = "once", None
            except (OSError, http.client.HTTPException):
                pass
