"""The review page in Chromium: opened from disk, and served by `benchtool review`."""

import http.client
import json
import subprocess
import sys
from contextlib import contextmanager
from itertools import combinations
from urllib.parse import urlsplit

import numpy as np
import pytest
import soundfile

from benchtool import Columns, clean, prepare
from benchtool.alignment.cuts import read_cuts
from benchtool.cleaning.service import review
from tests.clips import tone, write_clip, write_gentle
from tests.small_dataset import SmallDataset

HTML_TEXT = "<script>window.hit=1</script> great"
FAST_SPEECH_WORDS = ["absolutely", "everybody", "understands", "complicated", "arguments", "immediately"]


@pytest.fixture(scope="module")
def page(tmp_path_factory, browser):
    directory = tmp_path_factory.mktemp("review") / "50% #1"
    rows = [f"n{index},oh great,{index % 2},a.wav" for index in range(20)] + [
        f"odd/#?,{HTML_TEXT},0,b #1.mp4"
    ]
    rows += ["lost,oh great,1,gone.wav", f"quick,{' '.join(FAST_SPEECH_WORDS)},1,a.wav"]
    write_gentle(
        directory / "times" / "quick.json",
        [(w, 1 + k / 10, 1.1 + k / 10) for k, w in enumerate(FAST_SPEECH_WORDS)],
    )
    write_clip(directory / "a.wav", tone(3, [(0.6, 2.1)]))
    write_clip(directory / "b #1.mp4", tone(3, [(0.6, 2.1)]), times=np.arange(30) / 10)
    for name in (*(f"n{index}" for index in range(20)), "b #1"):
        write_gentle(directory / "times" / f"{name}.json", [("oh", 0.6, 1), ("great", 1, 2.1)])
    (directory / "mine.csv").write_text("\n".join(["id,text,label,media", *rows]))
    result = clean(
        prepare(directory / "mine.csv", workdir=directory / "work"), alignments=directory / "times"
    )
    page = browser.new_page()
    page.goto(result.page.as_uri())
    return page


def test_clip_to_review_is_first_and_its_text_is_escaped(page):
    first_card = page.locator(".clip").first
    assert first_card.get_attribute("data-id") == "odd/#?"
    assert HTML_TEXT in first_card.inner_text()
    assert page.evaluate("window.hit") is None


def test_kept_span_is_aligned_with_the_spectrogram(page):
    page.wait_for_function("document.querySelector('.clip img').naturalWidth > 0")
    image_box, kept_box = (page.locator(f".clip {part}").first.bounding_box() for part in ("img", ".kept"))
    assert (kept_box["x"] - image_box["x"]) / image_box["width"] == pytest.approx(0.2, abs=0.01)
    assert kept_box["width"] / image_box["width"] == pytest.approx(0.5, abs=0.01)


def test_players_load_and_click_seeks(page):
    page.wait_for_function("[...document.querySelectorAll('video')].filter(v => v.duration).length == 2")
    assert page.eval_on_selector_all("video", "elements => elements.map(v => v.duration)") == pytest.approx(
        [3, 1.5], abs=0.1
    )
    page.locator(".sound").first.click()
    page.wait_for_function("document.querySelector('video').played.length")
    assert page.evaluate("document.querySelector('video').played.start(0)") == pytest.approx(1.5, abs=0.1)


def test_only_clips_near_the_viewport_have_players(page):
    last_card = page.locator(".clip").last
    assert last_card.locator("audio").count() == 0
    last_card.scroll_into_view_if_needed()
    last_card.locator("audio").first.wait_for()
    page.locator("video").first.wait_for(state="detached")
    page.evaluate("scrollTo(0, 0)")


def test_search_and_filter_hide_clips(page):
    page.fill("#search", "n17")
    assert page.locator(".clip:visible").get_attribute("data-id") == "n17"
    page.fill("#search", "")
    page.check("#doubtful")
    assert page.inner_text("#count") == "1 of 22"
    page.uncheck("#doubtful")


@pytest.mark.parametrize(("query", "count"), [("b #1.mp4", 1), ("differ from", 1), ("lost", 0)])
def test_search_matches_files_reasons_and_left_out_clips(page, query, count):
    page.fill("#search", query)
    assert page.locator(".clip:visible").count() == count
    assert page.locator("#left-out td").is_visible() == (query == "lost")
    page.fill("#search", "")


def test_filter_survives_back_navigation(page):
    page.check("#doubtful")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_function("document.getElementById('count').value == '1 of 22'")
    assert page.is_checked("#doubtful")
    page.uncheck("#doubtful")


def test_tab_selects_one_clip_below_the_toolbar(page):
    page.locator(".clip").nth(8).focus()
    for index in (7, 6, 5):
        page.keyboard.press("Shift+Tab")
        card, toolbar_box = page.locator(".clip").nth(index), page.locator("#bar").bounding_box()
        assert card.evaluate("card => card == document.activeElement")
        assert card.bounding_box()["y"] >= toolbar_box["y"] + toolbar_box["height"]


@pytest.mark.parametrize("width", [390, 1280])
def test_word_labels_do_not_overlap(page, width):
    page.set_viewport_size({"width": width, "height": 720})
    page.fill("#search", "quick")
    page.locator(".clip:visible").scroll_into_view_if_needed()
    page.wait_for_function("document.querySelectorAll('[data-id=quick] .words b').length == 6")
    page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
    boxes = page.eval_on_selector_all(
        "[data-id=quick] .words b", "elements => elements.map(b => b.getBoundingClientRect())"
    )
    for a, b in combinations(boxes, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["top"] != b["top"]
    assert "1 s" in page.locator("[data-id=quick] .axis").inner_text()
    page.fill("#search", "")


@pytest.fixture
def dataset(tmp_path):
    dataset = SmallDataset.create(tmp_path, 8)
    clean(dataset.table, alignments=tmp_path / "times", workdir=dataset.workdir)
    return dataset


@contextmanager
def run_review_command(dataset):
    """`benchtool review` in a subprocess, which is killed on exit. Yields its URL."""
    arguments = [sys.executable, "-m", "benchtool", "review", "--json", "--workdir", dataset.workdir]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def snapshot_files(dataset):
    paths = (
        *dataset.directory.glob("*.*"),
        *dataset.cleaned_directory.glob("audio/*"),
        *dataset.workdir.glob("datasets/mine/*.*"),
    )
    return {str(p.relative_to(dataset.directory)): (p.stat().st_mtime_ns, p.read_bytes()) for p in paths}


def test_edits_survive_reload_and_kill_and_change_no_other_clip(dataset, browser):
    initial_state, page = snapshot_files(dataset), browser.new_page()

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        page.wait_for_function("document.getElementById('saved').textContent == 'Saved'")

    def get_badge_texts():  # A card has no inner text until it is rendered near the viewport.
        return page.locator(".badge", has_text="by a person").all_text_contents()

    expected = [f"{edit} by a person" for edit in ("moved", "checked", "checked", "excluded")]
    with run_review_command(dataset) as url:
        page.goto(url)
        page.wait_for_function("document.querySelector('[data-name=Before]')?.duration == 1.5")
        spectrogram_box = page.locator(".sound").first.bounding_box()
        page.locator("[data-side=end]").first.hover()
        page.mouse.down()
        page.mouse.move(
            spectrogram_box["x"] + spectrogram_box["width"] * 1.3 / 1.5, spectrogram_box["y"] + 60
        )
        page.mouse.up()
        press("e", "ArrowRight", "ArrowRight")
        press("j", "a", "a", "x", "x", "u")
        page.reload()
        assert sorted(get_badge_texts()) == sorted(expected)
    with run_review_command(dataset) as second_url:
        page.goto(second_url)
        assert second_url != url and sorted(get_badge_texts()) == sorted(expected)

    cuts = {cut.id: cut for cut in read_cuts(dataset.cleaned_directory / "cuts.csv").values() if cut.edited}
    assert {name: cut.edited for name, cut in cuts.items()} == {
        "r0": "moved",
        "r1": "checked",
        "r2": "checked",
        "r3": "excluded",
    }
    cleaned_corpus = prepare("mine-r", workdir=dataset.workdir)
    assert cleaned_corpus.left_out == {"r3": "excluded by a person"}
    assert cuts["r0"].end == pytest.approx(1.34, abs=0.006)
    assert soundfile.info(cleaned_corpus.by_id["r0"].clip.audio).duration == pytest.approx(
        cuts["r0"].end - 0.2
    )
    assert clean(cleaned_corpus).corpus.utterances == cleaned_corpus.utterances
    final_state = snapshot_files(dataset)
    assert {
        name for name in initial_state | final_state if initial_state.get(name) != final_state.get(name)
    } == {f"work/datasets/mine-r/audio/{name}.wav" for name in ("r0", "r3")}


def test_server_checks_token_origin_paths_and_bodies(dataset):
    with review("mine", workdir=dataset.workdir) as server:
        token = urlsplit(server.url).query

        def get_status(path, body=None, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", server.port)
            connection.request(
                "POST" if body else "GET", path, body, {"Content-Type": "application/json"} | headers
            )
            return connection.getresponse().status

        media_path, edit_body = "/media/before?id=r0&part=utterance", '{"id": "r0"}'
        assert [get_status(f"/?{token}"), get_status(f"{media_path}&{token}", Range="bytes=0-9")] == [
            200,
            206,
        ]
        assert get_status(f"/?{token}", Host="localhost:9000") == 200
        forbidden_statuses = [
            *(get_status(path) for path in ("/", media_path, "/?token=%C3%A9")),
            get_status("/edit/exclude", edit_body),
            get_status(f"/?{token}", Host="other.example"),
            *(
                get_status(f"/edit/exclude?{token}", edit_body, Origin=origin)
                for origin in ("http://other.example", "null")
            ),
        ]
        assert forbidden_statuses == [403] * 7
        paths = ["/cuts.csv?", "/media/../../mine.csv?", "/media/before?id=../mine.csv&part=utterance&"]
        assert [get_status(path + token) for path in paths] == [404] * 3
        assert [get_status(f"/edit/move?{token}", body) for body in ("[1]", "{", edit_body)] == [400] * 3
        assert get_status(f"/edit/move?{token}", '{"id": "r0", "start": NaN, "end": 1}') == 409
    assert not any(cut.edited for cut in read_cuts(dataset.cleaned_directory / "cuts.csv").values())


class ReviewTab:
    """A page of a running review server."""

    def __init__(self, browser, url):
        self.page = browser.new_page(viewport={"width": 1100, "height": 800})
        self.page.goto(url)

    def get_card(self, clip_id):
        return self.page.locator(f'[data-id="{clip_id}"]')

    def get_selected_ids(self):
        return self.page.eval_on_selector_all(".current", "cards => cards.map(card => card.dataset.id)")

    def search(self, query):
        self.page.fill("#search", query)
        self.page.keyboard.press("Enter")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        return self.wait_until_idle()

    def wait_until_idle(self):
        """Wait until no edit is pending, and return the status message."""
        self.page.wait_for_function("pendingRequestCount == 0 && !pendingMove")
        return self.page.text_content("#saved")

    def tab_to(self, name):
        """Press Tab until the selected clip's control `name` has the focus."""
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if self.get_focused_name() == name:
                return
        pytest.fail(f"Tab does not reach {name}")

    def get_focused_name(self):
        return self.page.evaluate("document.activeElement.dataset.name")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    write_clip(directory / "a.mp4", tone(2, [(0.2, 1.4)]), times=np.arange(10) / 5)
    clip_ids = ["2_205", "2_20", *(f"c{index}" for index in range(8))]
    for clip_id in clip_ids:
        write_gentle(directory / "times" / f"{clip_id}.json", [("oh", 0.2, 0.6), ("great", 0.6, 1.4)])
    rows = [f"{clip_id},oh great,{index % 2},a.mp4" for index, clip_id in enumerate(clip_ids)]
    (directory / "mine.csv").write_text("\n".join(["id,text,label,media", *rows, "2_2,oh,0,gone.mp4"]))
    clean(directory / "mine.csv", alignments=directory / "times", video=False, workdir=directory / "work")
    with review("mine", workdir=directory / "work") as server:
        yield server


@pytest.fixture(scope="module")
def shared_tab(server, browser):
    return ReviewTab(browser, server.url)


@pytest.fixture
def tab(shared_tab):
    shared_tab.search("")
    return shared_tab


@pytest.fixture
def get_new_edits(server):
    """A function for the cuts that have changed since the test started, as (edited, end) by id."""
    path = server.corpus.folder / "cuts.csv"
    initial_state = read_cuts(path)
    return lambda: {c.id: (c.edited, c.end) for key, c in read_cuts(path).items() if c != initial_state[key]}


def test_keys_edit_the_clip_whose_video_was_clicked(tab, get_new_edits):
    tab.get_card("c0").scroll_into_view_if_needed()
    tab.get_card("c0").locator("video").click()
    tab.press("ArrowRight")
    assert get_new_edits() == {"c0": ("moved", 1.42)}


def test_keys_do_not_edit_a_clip_that_is_off_screen(tab, get_new_edits):
    tab.get_card("c1").evaluate("card => card.scrollIntoView()")
    tab.press("x")
    assert (get_new_edits(), tab.get_selected_ids()) == ({}, ["c1"])


def test_double_click_is_one_decision(tab, get_new_edits):
    def double_click(label):
        tab.get_card("c2").get_by_role("button", name=label).dblclick(delay=100)
        tab.wait_until_idle()

    tab.get_card("c2").evaluate("card => card.scrollIntoView()")
    double_click("Accept")
    assert get_new_edits() == {"c2": ("checked", 1.4)}
    double_click("Exclude")
    double_click("Undo")
    assert get_new_edits() == {"c2": ("checked", 1.4)}


def test_undo_does_not_change_a_hidden_clip(tab, get_new_edits):
    tab.search("c4")
    tab.press("a")
    tab.search("c5")
    assert "last decision is on c4" in tab.press("u")
    assert get_new_edits() == {"c4": ("checked", 1.4)}
    tab.search("")
    tab.press("u")
    assert (get_new_edits(), tab.get_selected_ids()) == ({}, ["c4"])


@pytest.mark.parametrize(("query", "expected_ids"), [("2_20", ["2_20"]), ("2_2", []), ("_20", ["2_205"])])
def test_search_for_a_whole_id_selects_no_longer_id(tab, query, expected_ids):
    tab.search(query)
    assert tab.get_selected_ids() == expected_ids


def test_boundary_move_keeps_an_exclusion(tab, get_new_edits):
    tab.search("c6")
    tab.press("x", "ArrowRight")
    assert get_new_edits() == {"c6": ("excluded", 0)}
    tab.press("a")
    assert get_new_edits() == {"c6": ("checked", 1.42)}


def test_stale_tab_does_not_overwrite_an_edit(tab, server, browser, get_new_edits):
    other_tab = ReviewTab(browser, server.url)
    other_tab.search("c7")
    other_tab.press("Shift+ArrowRight")
    other_tab.page.close()
    tab.search("c7")
    assert "changed in another tab" in tab.press("ArrowLeft", "x")
    assert get_new_edits() == {"c7": ("moved", 1.5)}
    assert "0.20 to 1.50 s" in tab.get_card("c7").text_content()
    tab.press("ArrowLeft")
    assert get_new_edits() == {"c7": ("moved", 1.48)}


def test_players_and_undo_are_operated_by_keyboard(tab, get_new_edits):
    tab.search("c3")
    tab.press("Shift+ArrowRight")
    for name in ("Before", "After"):
        tab.tab_to(name)
        player = tab.get_card("c3").locator(f"[data-name={name}]").element_handle()
        tab.page.wait_for_function("player => player.readyState >= 2", arg=player)
        tab.press("Space", "ArrowLeft")
        tab.page.wait_for_function("player => player.played.length", arg=player)
    assert get_new_edits() == {"c3": ("moved", 1.5)}
    tab.search("c3")
    tab.tab_to("accept")
    tab.press("Space")
    assert tab.get_focused_name() == "accept"
    tab.tab_to("undo")
    tab.press("Enter")
    assert (get_new_edits(), tab.get_selected_ids()) == ({}, ["c3"])


def test_shift_u_undoes_the_selected_clip_only(tab, get_new_edits):
    for clip_id in ("c3", "c5"):
        tab.search(clip_id)
        tab.press("a")
    tab.search("c3")
    tab.press("Shift+U")
    assert get_new_edits() == {"c5": ("checked", 1.4)}


@pytest.mark.parametrize("keys", [["r"], ["Shift+ArrowLeft"]])
def test_original_boundary_is_shown_and_restored(keys, tab, get_new_edits):
    tab.search("2_20")
    tab.press("Shift+ArrowRight")
    card = tab.get_card("2_20")
    marker_box, image_box = (card.locator(part).bounding_box() for part in (".original:visible", "img"))
    assert (marker_box["x"] - image_box["x"]) / image_box["width"] == pytest.approx(0.7, abs=0.02)
    assert "originally 0.20 to 1.40 s" in card.text_content()
    tab.press(*keys)
    assert (get_new_edits(), card.locator(".original:visible").count()) == ({}, 0)


def test_space_plays_the_muted_clip_and_old_tab_reports_the_restart(dataset, browser):
    def play_and_measure_pause():
        tab.page.evaluate("stopPlayback(), decodedAudio = {}")
        tab.page.keyboard.press("Space")
        tab.page.wait_for_function("decodedAudio.buffer")
        return tab.page.evaluate(
            """decodedAudio.buffer.then(buffer => [buffer.duration, Math.max(...buffer.getChannelData(0)
                .slice(0.4 * buffer.sampleRate, 0.6 * buffer.sampleRate))])"""
        )

    with review("mine", workdir=dataset.workdir) as server:
        tab = ReviewTab(browser, server.url)
        duration, peak = play_and_measure_pause()
        assert duration == pytest.approx(1, abs=0.01) and peak > 0.05
        tab.page.keyboard.press("m")
        assert play_and_measure_pause() == pytest.approx([1, 0], abs=0.001)
        assert "muted by a person" in tab.get_card("r0").text_content()
    assert "Not saved (r0)" in tab.press("ArrowRight")
    tab.page.get_by_role("alert").get_by_text("has stopped").wait_for()
    with review("mine", server.port, dataset.workdir):
        tab.page.evaluate("dispatchEvent(new Event('focus'))")
        tab.page.get_by_role("alert").get_by_text("The server has restarted").wait_for()
        assert tab.press("x") == "Not saved (r0). The server has restarted."
        tab.page.reload()
        assert "The server has restarted" in tab.page.inner_text("body")
    cuts = read_cuts(dataset.cleaned_directory / "cuts.csv").values()
    assert [(cut.id, cut.edited, cut.end) for cut in cuts if cut.edited] == [("r0", "muted", 1.2)]


def test_edited_unlabelled_clip_keeps_its_text(tmp_path):
    dataset = SmallDataset.create(tmp_path, 8)
    dataset.update_row("r0", label="?", text="Oh, (sighs) so great!")
    corpus = prepare(dataset.table, columns=Columns(unlabelled="?"), workdir=dataset.workdir)
    [item] = clean(corpus, alignments=tmp_path / "times").corpus.unlabelled
    with review("mine", workdir=dataset.workdir) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        body, headers = '{"id": "r0", "start": 0.1, "end": 1.3}', {"Content-Type": "application/json"}
        connection.request("POST", f"/edit/move?{urlsplit(server.url).query}", body, headers)
        assert json.load(connection.getresponse())["text"] == item.text
