"""Downloads, against a server on the loopback address."""

import hashlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

import tcnet_lightning as tc
from tcnet_lightning.data_modules.public.downloads import Download, fetch
from tests import public_files

CONTENT = b"a,b\n" + b"1,2\n" * 50_000


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TCNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache" / "downloads"


@pytest.fixture
def server():
    """Serves `files`. It calls `halfway` in the middle of each, and hangs up there if `cut` is set."""
    state = SimpleNamespace(files={"a.csv": CONTENT}, asked=[], cut=False, halfway=lambda: None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path[1:])
            if (content := state.files.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2])
            state.halfway()
            self.wfile.write(b"" if state.cut else content[len(content) // 2 :])

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{running.server_port}"
        state.download = Download(f"{state.url}/a.csv", sha256(CONTENT))
        yield state
        running.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as held:  # bound, so that nothing else can take it, and not listening
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def publish(monkeypatch, recipe, url, folder):
    """Point a recipe's downloads at `url`, with the hashes of the invented files in `folder`."""

    def moved(download):
        path = folder / download.name
        members = {member: sha256(ZipFile(path).read(member)) for member in download.members}
        digest = download.sha256 and sha256(path.read_bytes())
        return replace(download, url=f"{url}/{download.name}", sha256=digest, members=members)

    monkeypatch.setattr(recipe, "downloads", tuple(map(moved, recipe.downloads)))
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["Bakery", "Car", "Hotel", "ModeCanada", "SFShop", "SFWork", "Sushi", "Swissmetro"])
def test_a_recipe_downloads_its_files_once_and_only_when_read(name, server, monkeypatch, cache):
    recipe, folder = getattr(tc, name), public_files.write(name.lower(), "published")
    server.files = publish(monkeypatch, recipe, server.url, folder)
    data = recipe()
    assert not server.asked and not cache.exists()
    assert len(data.table()) == len(recipe().table()) == len(recipe(folder).table())
    assert sorted(server.asked) == sorted(server.files)
    assert {path.name: path.read_bytes() for path in (cache / name.lower()).iterdir()} == server.files


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"files": {"a.csv": CONTENT + b"3,4\n"}}, "SHA-256 differs"),
        ({"files": {}}, "answered 404"),
        ({"cut": True}, "broke off"),
    ],
)
def test_a_failed_download_leaves_nothing_behind(fault, reason, server, cache):
    vars(server).update(fault)
    with pytest.raises(tc.ChoiceError, match=reason):
        fetch([server.download], cache)
    assert not list(cache.iterdir())


@pytest.mark.parametrize("arrives", ["another zip", "a web page"])
def test_a_zip_of_unknown_hash_is_checked_by_its_members(arrives, server, monkeypatch, cache, tmp_path):
    folder = public_files.write("sushi", "published")
    publish(monkeypatch, tc.Sushi, server.url, folder)
    members = {name: ZipFile(folder / "sushi3-2016.zip").read(name) for name in tc.Sushi.downloads[0].members}
    public_files.zipped("other.zip", members | {"sushi3-2016/sushi3.udata": b"0"})
    content = (tmp_path / "other.zip").read_bytes() if arrives == "another zip" else b"<html>"
    server.files = {"sushi3-2016.zip": content}
    with pytest.raises(tc.ChoiceError, match="not the published file"):
        tc.Sushi().table()
    assert not list((cache / "sushi").iterdir())


def test_a_damaged_file_in_the_cache_is_fetched_again(server, cache, closed_port):
    cache.mkdir(parents=True)
    (cache / "a.csv").write_bytes(CONTENT[:100])
    with pytest.raises(tc.ChoiceError, match=r"a\.csv is not the published file"):
        fetch([replace(server.download, url=f"{closed_port}/a.csv")], cache)
    fetch([server.download], cache)
    assert (cache / "a.csv").read_bytes() == CONTENT


def test_downloads_that_start_together_never_show_half_a_file(server, cache):
    visible = []
    server.halfway = threading.Barrier(4, lambda: visible.append((cache / "a.csv").exists()), timeout=30).wait

    def fetch_and_read(_):
        fetch([server.download], cache)
        return (cache / "a.csv").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fetch_and_read, range(4))) == {CONTENT}
    assert visible == [False]
    assert [path.name for path in cache.iterdir()] == ["a.csv"]


def test_without_a_network_the_message_says_which_file_to_put_where(tcnet, monkeypatch, cache, closed_port):
    files = publish(monkeypatch, tc.Bakery, closed_port, public_files.write("bakery", "published"))
    message = tcnet("fit", "--data", "Bakery", fails=True).err
    assert "no connection" in message and "Traceback" not in message
    for name, content in files.items():
        assert f"{closed_port}/{name}" in message and str(cache / "bakery" / name) in message
        (cache / "bakery" / name).write_bytes(content)
    assert len(tc.Bakery().table()) == public_files.COUNT


def test_the_hashes_are_those_of_the_published_files(real_data):
    for recipe in (tc.Bakery, tc.Car, tc.Hotel, tc.ModeCanada, tc.SFShop, tc.SFWork, tc.Swissmetro):
        for download in recipe.downloads:
            assert sha256((real_data / recipe.subfolder / download.name).read_bytes()) == download.sha256
