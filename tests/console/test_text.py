"""What an agent or a user writes is formatted, and stays text."""

import json

import pytest

pytestmark = pytest.mark.real

PARROT = """
async def turn(t):
    return t.text

app = App(hook=Turns(turn, replay=True))
"""
# The HTML of an answer, less its attributes.
SHAPE = "node => node.innerHTML.replace(/<svg.*?svg>/g, '').replace(/<(\\w+) [^>]*>/g, '<$1>')"
FORMATS = {
    "*a* **b** ***c*** ~~d~~ `*e*`": (
        "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> <del>d</del> <code>*e*</code></p>"
    ),
    "**a *b* c** and **`d`**": "<p><strong>a <em>b</em> c</strong> and <strong><code>d</code></strong></p>",
    "a_b_c, setup.py, 5 * 6, \\*x\\*, ~1, **open": "<p>a_b_c, setup.py, 5 * 6, *x*, ~1, **open</p>",
    "one\r\ntwo\r\n\r\nthree": "<p>one\ntwo</p><p>three</p>",
    "# Title\n#tag\n\n---": "<h3>Title</h3><p>#tag</p><hr>",
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "Do:\n- a\n  - b\n\n- [x] c\n\nend": (
        "<p>Do:</p><ul><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>☑ c</p></li></ul><p>end</p>"
    ),
    "1. a\n\n   ```sh\n   # *b*\n   ```\n2. c": (
        "<ol><li><p>a</p><div><div><span>sh</span><button></button></div><pre># *b*</pre></div></li>"
        "<li><p>c</p></li></ol>"
    ),
    "````\n```\nunclosed": "<div><div><span></span><button></button></div><pre>```\nunclosed</pre></div>",
    "a | b\n-|-:\n1 \\| 2 | *3*": (
        "<div><table><thead><tr><th>a</th><th>b</th></tr></thead>"
        "<tbody><tr><td>1 | 2</td><td><em>3</em></td></tr></tbody></table></div>"
    ),
    "See [*it*](http://localhost/a_(b)) (http://localhost/c_d).": (
        "<p>See <a><em>it</em></a> (<a>http://localhost/c_d</a>).</p>"
    ),
    "Title\n===\n[a][b] []()\n\n[b]: http://localhost/": "<h3>Title</h3><p><a>a</a> <span></span></p>",
    "שלום 你好 👩‍🔬 &amp;": "<p>שלום 你好 👩‍🔬 &amp;</p>",
}
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"


def test_markdown_is_formatted(runs, open_tab):
    door = runs.app(PARROT).start()
    tab = open_tab(door.address).in_state("Ready")
    for number, (text, shape) in enumerate(FORMATS.items()):
        door.turn(f"r{number}", text)
        assert tab.page.locator(".assistant > .prose").nth(number).evaluate(SHAPE) == shape
    tab.button("Copy").first.click()
    assert tab.paste() == "# *b*"


def test_markup_is_text_wherever_it_is_shown(runs, open_tab):
    door = runs.app("""
        async def turn(t):
            text = t.text
            call = {"type": "toolCall", "id": text, "name": text, "arguments": {text: text}}
            content = [{"type": "thinking", "thinking": text}, {"type": "text", "text": text}, call]
            await t.append_message("call", {"role": "assistant", "content": content})
            await t.append_message("result", {"role": "toolResult", "toolCallId": text, "content": text})
            await t.run.append(text, {text: text})
            await t.effect(text, str)
            await t.ask("ask", text, choices=[text])
            raise TurnFailed(text, text)

        app = App(hook=Turns(turn, replay=True, harness="<b>harness</b>"))
    """).start()
    tab = open_tab(door.address)
    tab.send(MARKUP)
    tab.send(MARKUP)
    tab.button(MARKUP).click()
    tab.shows(".notice p", MARKUP)
    tab.button(MARKUP).wait_for()
    tab.send(MARKUP)
    tab.shows("#queue li", MARKUP)
    tab.page.locator("details").evaluate_all("all => all.forEach((each) => each.open = true)")
    tab.shows(".tool .output", *[MARKUP] * 3)
    for part in (".user", ".assistant > .prose", ".thinking .prose", ".tool dt", ".tool dd", ".ask .question"):
        assert set(tab.texts(part)) == {MARKUP}, part
    assert tab.texts("#run-facts") == ["<b>harness</b> · generation 1"]
    assert tab.page.locator("body img, body script:not([type])").count() == 0
    assert "bold" not in tab.texts("b")


def test_links_and_images_load_and_run_nothing(runs, open_tab):
    door = runs.app(PARROT).start()
    tab = open_tab(door.address)
    inert = "[a](javascript:alert(1)) [b](data:text/html,x) [c](abort) [d](//localhost/x) ![e](/status?e)"
    door.turn("inert", inert)
    door.turn("links", f"![chart]({door.address}/chart.png) [docs]({door.address}/docs)")
    pixel = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
    door.turn("images", [{"type": "image", "mimeType": kind, "data": pixel} for kind in ("image/gif", "image/svg+xml")])
    tab.shows(".assistant", inert, "Image: chart docs")
    tab.page.get_by_text("image/svg+xml, which is not shown").wait_for()
    links = tab.conversation.locator("a").evaluate_all("all => all.map((a) => [a.href, a.title, a.rel, a.target])")
    addresses = [f"{door.address}/chart.png", f"{door.address}/docs"]
    assert links == [[href, href, "noopener noreferrer", "_blank"] for href in addresses]
    assert tab.page.locator("img").evaluate("async (img) => (await img.decode(), img.naturalWidth)") == 1
    assert tab.sent_to("/chart.png") + tab.sent_to("/docs") == []
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.page.evaluate(f"document.body.innerHTML = {json.dumps(MARKUP)}")


def test_odd_and_huge_text_does_not_stop_the_page(runs, open_tab):
    door = runs.app(PARROT).start()
    odd = [unit * (6000 // len(unit)) for unit in ("> ", "- ", "*a ", "[", "[a](", "`", "|-", "_*")]
    for number, text in enumerate([*odd, "\0\u2028\ud800", "line\n" * 40_000 + "the end"]):
        door.turn(f"r{number}", text)
    tab = open_tab(door.address).in_state("Ready")
    longest = tab.page.locator(".assistant").last
    assert "the end" not in longest.text_content()
    longest.get_by_role("button", name="Show all").click()
    assert longest.text_content().endswith("line\nthe end")
    tab.send("still here")
    tab.page.locator(".assistant").get_by_text("still here").wait_for()
