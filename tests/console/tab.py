"""The console in a browser's tab."""

from tests.support import HANG_S, until

# A page that comes over plain HTTP from another machine lacks these, so no test may lean on them.
_AS_IF_REMOTE = "delete Crypto.prototype.randomUUID; delete Navigator.prototype.clipboard"
# A headless tab is always visible.
_SET_HIDDEN = """(hidden) => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


class Tab:
    def __init__(self, browser, address, path="", *, token=None, clock=False, beside=None, **options):
        """With `clock`, the page's time can also be wound on. `beside` is a tab whose storage it shares."""
        self.address, self.requests, self.faults = address, [], []
        options = {"viewport": {"width": 1200, "height": 800}, "reduced_motion": "reduce", **options}
        page = self.page = (beside.page.context if beside else browser.new_context(**options)).new_page()
        page.set_default_timeout(HANG_S * 1000 / 2)
        page.add_init_script(_AS_IF_REMOTE)
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))
        if clock:
            page.clock.install()
        page.goto(address + path + (f"#token={token}" if token else ""))
        self.box = page.get_by_role("textbox", name="Message")
        self.conversation = page.locator("#conversation")

    def send(self, text, key="Enter"):
        self.box.fill(text)
        self.box.press(key)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def texts(self, selector):
        from playwright.sync_api import Error

        try:
            return self.page.locator(selector).all_text_contents()
        except Error as error:
            if "navigation" not in error.message:
                raise
            return self.texts(selector)

    def shows(self, selector, *texts):
        """Wait until these are the texts of all that the selector finds."""
        seen = []

        def look():
            seen[:] = self.texts(selector)
            return seen == list(texts)

        try:
            until(look)
        except AssertionError:
            assert seen == list(texts), seen

    def in_state(self, state):
        self.shows("#state", state)
        return self

    def has_moment(self, title):
        self.page.locator("#moments b").get_by_text(title, exact=True).first.wait_for()

    def until(self, condition, what=None):
        """Playwright hears of requests only while it is being called."""
        return until(lambda: self.page.evaluate("true") and condition(), what)

    def wind_on_until(self, condition):
        """Let the page's time-outs run out, a little at a time."""
        until(lambda: condition() or self.page.clock.fast_forward(1000))

    def controls(self):
        """The names of all that can be pressed or typed in."""
        return self.page.locator("button, textarea, input, a").evaluate_all(
            "all => all.filter((each) => each.checkVisibility()).map((each) => each.ariaLabel ?? each.textContent)"
        )

    def focused(self):
        return self.page.evaluate("document.activeElement.id || document.activeElement.tagName")

    def top_of(self, text):
        return self.conversation.get_by_text(text, exact=True).bounding_box()["y"]

    def paste(self):
        """What the clipboard holds."""
        self.box.fill("")
        self.box.press("Control+v")
        return self.box.input_value()

    def set_hidden(self, hidden):
        self.page.evaluate(_SET_HIDDEN, hidden)

    def sent_to(self, route):
        return [each for each in self.requests if each.url.partition("?")[0].endswith(route)]


def start_again(runs, door, *args, **options):
    """The next instance, at the address of one that has gone."""
    return runs.start("--listen", door.address.removeprefix("http://"), *args, **options)
