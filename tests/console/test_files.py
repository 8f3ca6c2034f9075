"""Files go to the agent and come back, and none of them runs."""

import base64
from pathlib import Path

import pytest

from pidd_serve import make_token
from tests.console.apps import AGENT, ROOT_TOKEN, guarded

pytestmark = pytest.mark.real

GIF = base64.b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")
SCRIPT = "<script>localStorage.setItem('ran', 'yes')</script>"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{SCRIPT}</svg>'
_HAND_OVER = """(box, [how, name, text]) => {
    const files = new DataTransfer();
    files.items.add(new File([text], name));
    const event = new Event(how, {bubbles: true, cancelable: true});
    box.dispatchEvent(Object.assign(event, {dataTransfer: files, clipboardData: files}));
}"""


def pick(tab, name, data):
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach files").click()
    chooser.value.set_files({"name": name, "mimeType": "application/octet-stream", "buffer": data})


def hand_over(tab, how, name, text):
    tab.box.evaluate(_HAND_OVER, [how, name, text])


def downloaded(tab, button):
    with tab.page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def uploads(runs):
    return {path.name: path.read_bytes() for path in runs.dir.glob("work/uploads/*/*")}


def test_files_are_attached_by_button_paste_and_drop_and_come_back(runs, open_tab):
    tab = open_tab(guarded(runs).address, token=make_token(ROOT_TOKEN, run="run", scope="chat")).in_state("Ready")
    pick(tab, "dot.gif", GIF)
    hand_over(tab, "paste", "50% #1?é.txt", "pasted")
    hand_over(tab, "drop", "dropped.txt", "dropped")
    hand_over(tab, "drop", "unwanted.txt", "")
    tab.shows("#attached .aside", "37 B", "6 B", "7 B", "0 B")
    tab.button("Remove unwanted.txt").click()
    tab.until(lambda: tab.page.locator("progress:visible").count() == 0)
    tab.page.reload()
    tab.in_state("Ready").send("look")
    names = "dot.gif", "50% #1?é.txt", "dropped.txt"
    tab.shows(".user .chip", *names)
    tab.shows(".assistant .chip", *names)
    assert tab.page.locator(".assistant img").evaluate("img => img.naturalWidth") == 1
    assert downloaded(tab, tab.page.locator(".assistant .chip").nth(1))[1] == b"pasted"
    assert uploads(runs).items() >= {"dot.gif": GIF, names[1]: b"pasted", names[2]: b"dropped"}.items()


def test_an_upload_shows_its_progress_and_the_message_waits_for_it(runs, open_tab, proxy_to):
    proxy = proxy_to(runs.start())
    tab = open_tab(proxy.address).in_state("Ready")
    proxy.stall("PUT /files")
    tab.box.evaluate(_HAND_OVER.replace("[text]", "[new Uint8Array(text)]"), ["drop", "big.bin", 40 << 20])
    tab.until(lambda: 0 < tab.page.locator("progress").evaluate("bar => bar.position") < 1)
    tab.send("here it comes")
    tab.button("Uploading…").wait_for()
    proxy.cut()
    proxy.flowing.set()
    tab.shows("#attached .aside", "Trying again…")
    proxy.mend()
    tab.shows(".user", "here it comesbig.bin")
    assert [len(data) for data in uploads(runs).values()] == [40 << 20]


def test_removing_the_file_that_a_message_waits_for_does_not_send_it(runs, open_tab, proxy_to):
    proxy = proxy_to(runs.start())
    tab = open_tab(proxy.address).in_state("Ready")
    proxy.stall("PUT /files")
    tab.box.evaluate(_HAND_OVER, ["drop", "wrong.txt", "text"])
    tab.send("here it comes")
    tab.button("Uploading…").wait_for()
    tab.button("Remove wrong.txt").click()
    tab.shows("#send-label", "Send")
    assert tab.box.input_value() == "here it comes"


def test_a_refused_upload_says_why_and_holds_the_message(runs, open_tab):
    tab = open_tab(runs.start("--max-upload", "10").address).in_state("Ready")
    hand_over(tab, "drop", "big.txt", "x" * 100)
    tab.page.locator("#attached").get_by_text("--max-upload").wait_for()
    tab.send("see the file")
    tab.button("Remove big.txt").click()
    tab.box.press("Enter")
    tab.shows(".assistant", "echo: see the file")


def test_work_is_browsed_and_an_answers_file_is_downloaded(runs, open_tab):
    door = runs.app(AGENT).start()
    (many := runs.dir / "work/a <b>dir").mkdir()
    for number in range(205):
        (many / f"{number:03}").write_text(str(number))
    tab = open_tab(door.address).in_state("Ready")
    tab.button("Files").click()
    tab.shows("#listing .hint", "a <b>dir")
    tab.send("write report.csv")
    tab.shows("#listing .hint", "a <b>dir", "report.csv")
    assert downloaded(tab, tab.page.locator(".assistant .chip")) == ("report.csv", b"made by the agent")
    tab.button("a <b>dir").click()
    tab.button("Show more").click()
    assert downloaded(tab, tab.button("204 3 B"))[1] == b"204"
    tab.button("work/").click()
    (runs.dir / "work/report.csv").unlink()
    tab.page.locator(".assistant .chip").click()
    assert "report.csv" in tab.page.locator(".banner.bad").text_content()


def test_an_uploaded_page_never_runs_in_the_consoles_origin(runs, open_tab):
    tab = open_tab(runs.start().address).in_state("Ready")
    pages = {"page.html": SCRIPT, "drawing.svg": SVG, "disguised.png": SVG}
    for name, text in pages.items():
        hand_over(tab, "drop", name, text)
    tab.send("look")
    tab.shows(".assistant .chip", *pages)
    for chip in tab.page.locator(".assistant .chip").all():
        with tab.page.expect_request("**/files/**"):  # Playwright does not hear of Firefox's downloads from a blob.
            chip.click()
        tab.shows("[aria-busy]")
    # This door has no token, so the files can also be gone to directly.
    for path in runs.dir.glob("work/uploads/*/*"):
        with tab.page.expect_download():
            tab.page.evaluate("url => location.href = url", f"files/{path.relative_to(runs.dir / 'work')}")
    assert tab.page.evaluate("localStorage.getItem('ran')") is None and len(tab.page.context.pages) == 1
    assert tab.page.locator("img, iframe, object, embed").count() == 0
