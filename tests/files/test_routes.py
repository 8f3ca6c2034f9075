"""`/files/PATH`, alone and under a host."""

import errno
import os
import shutil
import sys
import threading
from urllib.parse import quote

import httpx
import pytest

from pidd_serve import BadRequestError, DoorClient, NotFoundError, TooLargeError, UsageError, create_asgi_app
from pidd_serve.limits import MAX_PATH_DEPTH
from pidd_serve.run import incoming
from tests.files.support import APP, outcome_of
from tests.host.hosts import QUICK_PARKS, Host, refusal
from tests.support.waiting import until


def test_a_file_goes_up_and_down_whatever_its_name_and_is_never_a_page(place):
    http, page = place.door.http, b"<script>alert(1)</script>" * 50_000
    for name in ("index.html", "отчёт/漢字 ملف.svg", 'a b+c%41?#&";.txt', "back\\slash", "..a/...", "{path}"):
        url = f"/files/{quote(name)}"
        assert http.put(url, content=b"old").status_code == 200
        assert http.put(url, content=iter([page[:9], page[9:]])).json() == {
            "run": "run",
            "path": name,
            "bytes": len(page),
        }
        got = http.get(url)
        assert got.content == page == (place.work / name).read_bytes()
        assert (got.headers["content-type"], got.headers["x-content-type-options"]) == (
            "application/octet-stream",
            "nosniff",
        )
        disposition = got.headers["content-disposition"]
        assert disposition.startswith("attachment;") and disposition.endswith(quote(name.rpartition("/")[2]))
        assert (http.head(url).headers["content-length"], http.head(url).content) == (str(len(page)), b"")
        assert [http.delete(url).status_code, http.delete(url).status_code, http.get(url).status_code] == [
            200,
            404,
            404,
        ]
    assert os.listdir(place.dir / "incoming") == []
    assert http.post("/files/a").headers["allow"] == "GET, HEAD, PUT, DELETE"


def test_a_directory_is_listed_in_pages_and_is_not_replaced(place):
    http = place.door.http
    for name in ("d/b", "d/a", "d/c/inner"):
        http.put(f"/files/{name}", content=name)
    (place.work / "d/link").symlink_to("/etc")
    first = http.get("/files/d", params={"limit": 3}).json()
    assert [(each["name"], each["type"], each["bytes"]) for each in first["files"]] == [
        ("a", "file", 3),
        ("b", "file", 3),
        ("c", "directory", 0),
    ]
    rest = http.get("/files/d/", params={"after": first["next"]}).json()
    assert ([each["type"] for each in rest["files"]], rest["next"]) == (["link"], None)
    assert http.get("/files").json() == http.get("/files/").json()
    refused = [http.put("/files/d"), http.put("/files/d/a/b"), http.delete("/files/d"), http.delete("/files/")]
    assert [each.status_code for each in refused] == [409, 409, 409, 400]
    (place.work / "d/a").chmod(0o750)
    assert http.put("/files/d/a").json()["bytes"] == 0 and (place.work / "d/a").stat().st_mode & 0o777 == 0o750


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
async def test_a_name_that_is_not_utf8_does_not_cut_a_listing_short(lone, monkeypatch):
    monkeypatch.setattr("pidd_serve.http.files.MAX_PAGE_FILES", 1)
    for name in (names := ["a\udcfe", "a\udcff", "a\xe9", "b"]):
        (lone.work / name).touch()
    async with DoorClient(lone.door.address, token=lone.token) as door:
        assert [each["name"] for each in await door.list_files()] == names


def test_no_path_or_link_leaves_work(place, tmp_path):
    http, work = place.door.http, place.work
    (outside := tmp_path / "outside").mkdir()
    (outside / "marker").write_text("private")
    for path in (
        "../marker",
        "a/../../marker",
        "%2e%2e/marker",
        "..%2fmarker",
        f"{outside}/marker",
        "a%00b",
        "x" * 300,
    ):
        assert {place.raw(method, f"/files/{path}")[0] for method in ("GET", "PUT", "DELETE")} == {400}, path
    assert {
        place.raw("PUT", f"/files/{path}")[0] for path in ("", "a/", "a%0ab", "%ff", "a/" * MAX_PATH_DEPTH + "a")
    } == {400}
    (work / "file").symlink_to(outside / "marker")
    (work / "dir").symlink_to(outside)
    (work / "dangling").symlink_to(outside / "new")
    (work / "loop").symlink_to("loop")
    os.mkfifo(work / "pipe")
    os.link(place.dir / "store/run.sqlite", work / "store")
    for path in ("file", "dir", "dir/marker", "dir/new", "dangling", "loop", "pipe", "store"):
        assert {http.request(method, f"/files/{path}").status_code for method in ("GET", "PUT")} == {403}, path
    assert refusal(http.delete("/files/dir/marker")) == (403, "FORBIDDEN")
    assert {http.delete(f"/files/{path}").status_code for path in ("file", "dir", "store")} == {200}
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"marker": "private"}

    (work / "inner").symlink_to("real")
    assert http.put("/files/inner", content="x").is_success and (work / "real").read_text() == "x"
    assert http.get("/files/inner").text == "x"


def test_a_link_that_is_swapped_in_meanwhile_is_not_followed(lone, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "marker").write_text("private")
    (lone.work / "real").mkdir()
    (lone.work / "link").symlink_to(outside)
    stop = threading.Event()

    def swap():
        while not stop.is_set():
            for name in ("real", "link"):
                try:
                    os.rename(lone.work / name, lone.work / "d")
                    os.rename(lone.work / "d", lone.work / name)
                except OSError:  # An upload has made the directory.
                    shutil.rmtree(lone.work / "d", ignore_errors=True)

    (swapper := threading.Thread(target=swap)).start()
    try:
        for _ in range(25):
            replies = [lone.door.http.request(method, "/files/d/marker") for method in ("GET", "PUT", "DELETE")]
            assert all(each.status_code < 500 and each.text != "private" for each in replies)
    finally:
        stop.set()
        swapper.join()
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"marker": "private"}

    # The same while a body is on its way, when the path has passed its first check.
    upload = lone.begin("PUT", "/files/late/marker", content_length=2, expect="100-continue")
    assert b"100 Continue" in upload.sock.recv(100)
    (lone.work / "late").symlink_to(outside)
    upload.send(b"ab")
    assert outcome_of(upload) == (403, "FORBIDDEN") and (outside / "marker").read_text() == "private"


def test_an_upload_is_all_or_nothing_and_one_past_the_limit_is_refused_unread(place):
    http = place.door.http
    assert http.put("/files/f", content=bytes(place.LIMIT)).json()["bytes"] == place.LIMIT
    assert outcome_of(place.begin("PUT", "/files/f", content_length=place.LIMIT + 1)) == (413, "TOO_LARGE")
    assert "--max-upload" in http.put("/files/new/f", content=iter([bytes(place.LIMIT), b"x"])).json()["message"]
    assert http.put("/files/f", content="x", headers={"content-range": "bytes 0-0/2"}).status_code == 400
    assert http.put("/files/f", content="x", headers={"content-encoding": "gzip"}).status_code == 400
    assert "form" in http.put("/files/f", files={"file": b"x"}).json()["message"]
    cut = place.begin("PUT", "/files/f", content_length=1_000_000)
    cut.send(b"x" * 900_000)
    assert http.get("/files/f").content == bytes(place.LIMIT)
    cut.close()
    assert http.get("/files/f").content == bytes(place.LIMIT)
    assert os.listdir(place.work) == ["f"]
    until(lambda: not os.listdir(place.dir / "incoming"))


def test_an_upload_is_synced_before_its_name_and_its_name_before_the_reply(lone, monkeypatch):
    synced, fsync = [], os.fsync

    def noting(descriptor):
        fsync(descriptor)
        synced.append((os.fstat(descriptor).st_ino, (lone.work / "d/f").exists()))

    monkeypatch.setattr(os, "fsync", noting)
    assert lone.door.http.put("/files/d/f", content="x").is_success
    file, directory, work = (os.stat(lone.work / path).st_ino for path in ("d/f", "d", "."))
    assert synced == [(file, False), (work, False), (directory, True)]


def test_an_upload_leaves_the_journal_room_on_the_disk(lone, monkeypatch):
    monkeypatch.setattr(incoming, "DISK_RESERVE_BYTES", shutil.disk_usage(lone.dir).total)
    assert refusal(lone.door.http.put("/files/f", content="x")) == (507, "DISK_FULL")


def test_work_may_be_on_another_file_system(lone, monkeypatch):
    def within_work_only(give_name):
        def checked(source, target, **directories):
            if "src_dir_fd" not in directories:
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            give_name(source, target, **directories)

        return checked

    for name in ("rename", "link"):
        monkeypatch.setattr(os, name, within_work_only(getattr(os, name)))
    assert lone.door.http.put("/files/uploads/a", content="a").is_success
    assert lone.scoped("chat").http.put("/files/uploads/b", content="b").is_success
    assert {path.name: path.read_text() for path in (lone.work / "uploads").iterdir()} == {"a": "a", "b": "b"}


@pytest.mark.slow
def test_a_kill_in_an_upload_leaves_the_old_file_and_nothing_of_the_new(runs):
    door = runs.start()
    door.http.put("/files/f", content="old")

    def killing():
        yield bytes(30_000_000)  # More than the sockets hold, so some of it has been written.
        door.kill()

    with pytest.raises(httpx.TransportError):
        door.http.put("/files/f", content=killing())
    assert runs.start().http.get("/files/f").text == "old"
    assert (os.listdir(runs.dir / "work"), os.listdir(runs.dir / "incoming")) == (["f"], [])


async def test_the_client_has_each_route(place, tmp_path):
    (source := tmp_path / "source").write_bytes(data := os.urandom(700_000))
    async with DoorClient(place.door.address, place.token) as door:
        assert (await door.upload("д/a?b", source))["bytes"] == len(data)
        await door.upload("д/empty", b"")
        await door.download("д/a?b", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == data == await door.read_file("д/a?b")
        await door.delete_file("д/a?b")
        assert [each["name"] for each in await door.list_files("д")] == ["empty"]
        for error, call in (
            (NotFoundError, door.download("д/a?b", tmp_path / "copy")),
            (UsageError, door.read_file("д")),
            (UsageError, door.list_files("д/empty")),
            (UsageError, door.upload("f", tmp_path / "missing")),
            (BadRequestError, door.read_file("../status")),
            (TooLargeError, door.upload("f", bytes(place.LIMIT + 1))),
        ):
            with pytest.raises(error):
                await call
    assert (tmp_path / "copy").read_bytes() == data and not list(tmp_path.glob(".download*"))


async def test_a_mounted_door_has_them_too(runs):
    from starlette.applications import Starlette
    from starlette.routing import Mount

    async with create_asgi_app(runs.dir, APP) as door:
        transport = httpx.ASGITransport(Starlette(routes=[Mount("/agent", door)]))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost/agent") as http:
            assert (await http.put("/files/д/ж", content=bytes(600_000))).json()["path"] == "д/ж"
            assert (await http.get("/files/д/ж")).content == bytes(600_000)
            assert (await http.get("/entries?q=x")).json() == {"entries": []}


@pytest.mark.slow
def test_under_a_host_an_upload_creates_a_run_and_a_transfer_needs_no_instance(runs, hosted):
    hosted.host.process.stop()
    host = Host(runs, *QUICK_PARKS, "--max-upload", 1000)
    hosted.door = host.run("run")
    refused = [host.http.request(method, "/runs/new/files/f") for method in ("GET", "DELETE")]
    refused += [host.http.put("/runs/new/files/f", content=bytes(1001)), host.http.put("/runs/new/files/")]
    assert [each.status_code for each in refused] == [404, 404, 413, 400] and set(host.listed()) == {"run"}
    assert host.http.put("/runs/new/files/f", content="x").is_success and "new" in host.listed()
    host.until_parked()
    wakes = host.metrics()
    assert host.http.get("/runs/new/files/f").text == "x"
    slow = hosted.begin("PUT", "/files/slow", content_length=2)
    slow.send(b"a")
    assert not host.live() and host.metrics() == wakes
    assert host.http.post("/deploy").is_success
    slow.send(b"b")
    assert outcome_of(slow) == (200, None) and (hosted.work / "slow").read_text() == "ab"

    late = hosted.begin("PUT", "/files/late", content_length=2, expect="100-continue")
    assert b"100 Continue" in late.sock.recv(100)
    assert host.http.delete("/runs/run").is_success
    late.send(b"ab")
    assert outcome_of(late) == (410, "GONE") == refusal(host.http.put("/runs/run/files/f"))
    assert not hosted.dir.exists()
    host.until_parked()
    shutil.rmtree(host.root / "runs/new")
    assert {host.http.request(method, "/runs/new/files/f").status_code for method in ("GET", "PUT")} == {503}


@pytest.mark.slow
def test_an_upload_that_keeps_coming_outlasts_the_clients_timeout(runs):
    import sys
    import time

    hasty = "import sys; from pidd_serve import limits; limits.CLIENT_TIMEOUT_S = 2;"
    door = runs.start(
        wrapper=(sys.executable, "-c", hasty + "from pidd_serve.cli.main import main; main(sys.argv[4:])")
    )

    def slowly():
        for _ in range(25):
            yield bytes(2000)
            time.sleep(0.2)

    assert door.http.put("/files/f", content=slowly()).json()["bytes"] == 50_000
