"""Debian's Firefox over WebDriver BiDi. Playwright drives only a build of its own."""

import asyncio
import itertools
import json
import shutil
import signal
import subprocess

import aiohttp

from tests.rig import until
from workerd.linux import processes

# It is to reach nothing but loopback.
_PREFERENCES = """
user_pref("network.dns.disabled", true);
user_pref("app.normandy.enabled", false);
user_pref("app.shield.optoutstudies.enabled", false);
user_pref("nimbus.rollouts.enabled", false);
user_pref("datareporting.healthreport.uploadEnabled", false);
"""


class Firefox:
    def __init__(self, profile):
        assert shutil.which("firefox-esr"), "install firefox-esr"
        profile.mkdir()
        (profile / "user.js").write_text(_PREFERENCES)
        self._profile, self._numbers, self._runner = profile, itertools.count(), asyncio.Runner()
        self._session = None
        self.faults = []
        command = ["firefox-esr", "--headless", "--remote-debugging-port=0", "--profile", profile]
        self._process = subprocess.Popen(command, env={"HOME": str(profile), "PATH": "/usr/bin"})

    def open(self, url, script):
        """`script` runs before the page's own."""
        file = self._profile / "WebDriverBiDiServer.json"
        until(lambda: file.exists() and file.read_text().strip().endswith("}"), 60, "Firefox")
        self._runner.run(self._connect(json.loads(file.read_text())["ws_port"]))
        self.ask("session.new", capabilities={})
        self.ask("session.subscribe", events=["log.entryAdded"])
        self.ask("script.addPreloadScript", functionDeclaration=f"() => {{ {script} }}")
        self.tab = self.ask("browsingContext.create", type="tab")["context"]
        self.ask("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    async def _connect(self, port):
        self._session = aiohttp.ClientSession()
        url = f"ws://127.0.0.1:{port}/session"
        self._socket = await self._session.ws_connect(url, max_msg_size=0)

    def ask(self, method, **params):
        return self._runner.run(self._ask({"method": method, "params": params}))

    async def _ask(self, command):
        number = next(self._numbers)
        await self._socket.send_json({"id": number, **command})
        while (message := await self._socket.receive_json(timeout=60)).get("id") != number:
            if message["params"].get("level") == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def evaluate(self, code):
        expression = f"Promise.resolve(({code})).then((value) => JSON.stringify(value ?? null))"
        target = {"context": self.tab}
        answer = self.ask(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def resize(self, width):
        size = {"width": width, "height": 900}
        self.ask("browsingContext.setViewport", context=self.tab, viewport=size)
        until(lambda: self.evaluate("knownWidth") == width, what="the page to be resized")

    def type(self, text):
        keys = text.replace("\n", "\ue007")
        strokes = [{"type": way, "value": key} for key in keys for way in ("keyDown", "keyUp")]
        self._perform("key", strokes)

    def find(self, selector):
        """The middle of an element, once it is there."""
        box = f"document.querySelector({json.dumps(selector)})?.getBoundingClientRect()"
        found = until(lambda: self.evaluate(box), what=selector)
        return round(found["x"] + found["width"] / 2), round(found["y"] + found["height"] / 2)

    def click(self, x, y):
        press = [{"type": way, "button": 0} for way in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", "x": x, "y": y}, *press])

    def _perform(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self.ask("input.performActions", context=self.tab, actions=[source])

    def close(self):
        if self._session:
            self._runner.run(self._session.close())
        self._runner.close()
        processes.signal_tree(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
