"""Drive the dashboard as an operator would, in a browser whose clock the test moves.

A page updates only when a test makes it. So `expect` waits only for what the page has already
asked for, and whatever the daemon has yet to do needs `wait_for`.
"""

import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.rig import until
from tests.web.rig import TOKEN

PRELUDE = Path(__file__).with_name("prelude.js").read_text()
IS_SETTLED = "document.getElementById('app').dataset.shows === location.hash"
# Whatever is cut off or out of reach sideways, and text that is squeezed.
MISFITS = """(() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const boxes = all("html, .card, .table, .tabs, td.number, td.buttons");
  return [
    ...boxes.filter((each) => each.scrollWidth > each.clientWidth + 1),
    ...all("td.prose").filter((each) => each.clientWidth < 150),
  ].map((each) => `${each.tagName}.${each.className}: ${each.textContent.slice(0, 40)}`);
})()"""
_OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
expect.set_options(timeout=20_000)


@contextmanager
def chromium():
    assert shutil.which("chromium"), "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)


class Dashboard:
    """Any script error, breach of the policy, alert or request elsewhere is among `faults`."""

    def __init__(self, browser, url, **options):
        self.url, self.faults, self.posts = url, [], []
        self.page = page = browser.new_context(**options).new_page()
        page.add_init_script(PRELUDE)
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Policy" in line.text and self.faults.append(line.text))
        page.on("request", self._note)
        page.goto(url)

    def _note(self, request):
        if not request.url.startswith(self.url):
            self.faults.append(request)
        if request.method == "POST":
            self.posts.append(request.url.removeprefix(self.url).partition("?")[0])

    def close(self):
        self.page.context.close()
        assert self.faults == []

    def offer(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")

    def sign_in(self, token=TOKEN):
        self.offer(token)
        return self.settle()

    def advance(self, milliseconds):
        self.page.evaluate(f"advance({milliseconds})")

    def settle(self):
        """Wait until no update and no action is under way."""
        is_idle = f"{IS_SETTLED} && !document.querySelector('[aria-busy]')"
        until(lambda: self.page.evaluate(is_idle), what="the page to settle")
        return self

    def update(self):
        self.settle().advance(2000)
        return self.settle()

    def wait_for(self, locator):
        until(lambda: locator.count() or (self.update() and locator.count()), what=locator)
        return locator

    def visit(self, address):
        self.page.mouse.move(0, 0)
        self.page.evaluate("(address) => { location.hash = address }", f"#/{address}")
        return self.settle()

    def resize(self, width):
        self.page.set_viewport_size({"width": width, "height": 740})
        until(lambda: self.page.evaluate("knownWidth") == width, what="the page to be resized")
        return self

    def search(self, field, text):
        self.page.get_by_label(field, exact=True).fill(text)
        self.page.keyboard.press("Enter")
        return self.settle()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def text(self, text):
        return self.page.get_by_text(text)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    @property
    def rows(self):
        return self.page.locator("tbody tr")

    @property
    def question(self):
        """Not by its role, which it loses a frame before its answer is acted on."""
        return self.page.locator("dialog")

    def click(self, locator):
        """As a gesture of its own, at a time when no update is due."""
        self.update().advance(500)
        locator.click()
        self.page.mouse.move(0, 0)  # or it would hold whichever list comes under it
        self.settle()

    def press(self, name):
        self.click(self.button(name))

    def answer(self, name):
        self.click(self.question.get_by_role("button", name=name))
        expect(self.question).to_have_count(0)
        self.settle()

    def point_at(self, locator):
        locator.hover()
        box = locator.bounding_box()
        return [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]

    def is_at(self, spot, locator):
        return locator.evaluate("(it, at) => it.contains(document.elementFromPoint(...at))", spot)

    @contextmanager
    def holding(self, pattern):
        """Such requests hang until the block ends. Gives the list of them."""
        held = []
        is_over = False
        # The route stays, since a request that came while it was being removed could be lost.
        self.page.route(pattern, lambda route: route.continue_() if is_over else held.append(route))
        yield held
        is_over = True
        for route in held:
            route.continue_()

    def wait_until(self, condition):
        """The page's events are taken in only while it is being asked something."""
        until(lambda: self.page.evaluate("true") and condition())
