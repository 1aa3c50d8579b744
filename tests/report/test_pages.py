"""Every page of one workspace in Chromium at a phone's width, and every LaTeX table in pdflatex."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pytest

import benchtool
from benchtool.datasets.corpus import SARCASM, Corpus, Groups, Utterance
from benchtool.datasets.split import Split
from benchtool.reliance.debiasing_text import get_method_descriptions
from benchtool.report.formatting import format_change
from benchtool.training.objectives import OBJECTIVES
from tests.small_dataset import SmallDataset

PHONE_WIDTH = 390
MARKUP_SPEAKER = "<script>document.title='run'</script> 50% & $x_1$"
LONG_COLUMN = "a_column_with_a_name_that_is_wider_than_a_phone_&_has_#_signs"
PAGE_PATTERNS = {
    "audit": "audit-*.html",
    "review": "*-review.html",
    "OOD split": "*-split-ood.html",
    "balanced split": "*-split-balanced.html",
    "leaderboard": "leaderboard.html",
    "model audit": "model-audit-*.html",
    "debias": "debias-*.html",
    "index": "index.html",
}
LATEX_PATTERNS = ["audit-*.tex", "leaderboard.tex", "model-audit-*.tex", "debias-*.tex"]


def generate_leaky_corpus(workdir, item_count=240):
    """A word, the speaker and a column each match 75% of the labels. The audio has the speaker."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(item_count) % 2)
    words, speakers, flags = labels ^ (rng.random((3, item_count)) < 0.25)
    items = [
        Utterance(
            f"u{row}",
            f"{['bad', 'good'][words[row]]} w{rng.integers(30)} w{rng.integers(30)}",
            int(labels[row]),
            meta={"speaker": [MARKUP_SPEAKER, "bob"][speakers[row]], LONG_COLUMN: str(flags[row])},
        )
        for row in range(item_count)
    ]
    ids = [item.id for item in items]
    split = Split("official", [{"train": ids[:100], "valid": ids[100:120], "test": ids[120:]}])
    corpus = Corpus("leaky_set", SARCASM, items, groups=Groups(speaker="speaker"), official=split)
    corpus = benchtool.prepare(corpus, workdir=workdir)
    audio = np.column_stack([3 * speakers, labels]) + rng.normal(size=(item_count, 2))
    benchtool.attach(corpus, "audio", dict(zip(ids, audio[:, None].astype(np.float32), strict=True)), "time")
    return corpus


@pytest.fixture(scope="module")
def debiasing(tmp_path_factory):
    """The result of `compare_debiasing`, in a workspace that has one page of each kind."""
    clips = SmallDataset.create(tmp_path_factory.mktemp("pages"), 2)
    benchtool.clean(clips.table, alignments=clips.directory / "times", workdir=clips.workdir)
    corpus = generate_leaky_corpus(clips.workdir)
    benchtool.audit_shortcuts(corpus)
    benchtool.split_ood(corpus)
    benchtool.split_balance(corpus, on="speaker")
    result = benchtool.compare_debiasing(corpus, "ridge", "speaker", ["poe"], modalities=["audio"])
    benchtool.audit_model(result.evaluations["plain"], workdir=clips.workdir)
    benchtool.write_report([*result.evaluations.values()], workdir=clips.workdir)
    return result


@pytest.fixture(scope="module")
def find_report(debiasing):
    """A function for the one file in the reports directory that matches a pattern."""

    def find_file(pattern):
        (path,) = debiasing.paths["html"].parent.glob(pattern)
        return path

    return find_file


@pytest.fixture(scope="module")
def open_on_phone(browser, find_report):
    """A context manager for a page. On exit, it must fit the screen, with no error and no network request."""
    page, failures = browser.new_page(viewport={"width": PHONE_WIDTH, "height": 800}), []
    page.on("pageerror", failures.append)
    page.on("request", lambda request: request.url.startswith(("data:", "file:")) or failures.append(request))

    @contextmanager
    def open_page(name):
        failures.clear()
        page.goto(find_report(PAGE_PATTERNS[name]).as_uri())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
        assert failures == []

    return open_page


@pytest.mark.parametrize("name", PAGE_PATTERNS)
def test_page_fits_a_phone_and_its_links_and_images_resolve(name, open_on_phone):
    with open_on_phone(name) as page:
        page.eval_on_selector_all("details", "elements => elements.forEach(element => element.open = true)")
        page.wait_for_function("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.title().endswith("· benchtool") and page.inner_text(".lead")
        scrolled_tables = page.eval_on_selector_all(
            ".wide",
            "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText)",
        )
        assert scrolled_tables == []
        links = [urlsplit(url) for url in page.eval_on_selector_all("a", "links => links.map(a => a.href)")]
        assert links and all(Path(url2pathname(link.path)).is_file() for link in links)
        assert all(page.locator(f"[id='{link.fragment}']").count() for link in links if link.fragment)


def test_audit_opens_with_three_lists_and_escapes_markup(open_on_phone, find_report):
    with open_on_phone("audit") as page:
        assert page.locator("h2").all_inner_texts()[:3] == ["Found", "Removed", "Remaining"]
        page.locator("#found").get_by_role("link", name="speaker").click()
        card = page.locator("details[open]:target")
        assert MARKUP_SPEAKER in card.inner_text()
        assert "benchtool split folds leaky_set --group-by speaker" in card.inner_text()
    assert "| speaker | shortcut |" in find_report("audit-*.md").read_text()
    assert "speaker & shortcut" in find_report("audit-*.tex").read_text()


def test_debias_page_has_the_effect_size_its_methods_and_its_files(open_on_phone, debiasing):
    with open_on_phone("debias") as page:
        change = format_change("accuracy", debiasing["poe"]["conflicting"]["change"])
        assert f"accuracy by {change} points" in page.inner_text(".lead")
        assert "product of experts" in page.inner_text(".terms")
        assert page.locator(".files a").all_inner_texts() == [
            "Markdown",
            "LaTeX",
            "CSV: scores",
            "CSV: changes",
            "PDF plot",
        ]


def test_every_built_in_method_is_described():
    comparison = {"model": "mmci", "methods": [{"method": name} for name in (*OBJECTIVES, "Mine")]}
    descriptions = get_method_descriptions(comparison)
    assert [name for name, text in descriptions.items() if "user-defined" in text] == ["Mine"]


def test_index_starts_at_the_audit_and_titles_each_page(open_on_phone):
    with open_on_phone("index") as page:
        assert page.inner_text(".lead") == "Start here: Shortcut audit: leaky_set"
        assert page.locator("h2").all_inner_texts() == [
            "Dataset audits",
            "Cuts",
            "Splits",
            "Leaderboards",
            "Model audits",
            "Debiasing",
        ]
        assert "Debiasing: ridge on leaky_set, against speaker" in page.locator("h3").all_inner_texts()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_tables_compile_in_one_document(packages, find_report, tmp_path):
    body = "\\clearpage\n".join(find_report(pattern).read_text() for pattern in LATEX_PATTERNS)
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout
    assert "graphicx" not in packages or not re.search("Overfull|Float too large", process.stdout)
    labels = re.findall(r"\\label\{(.*)\}", body)
    assert len(set(labels)) == len(labels) >= len(LATEX_PATTERNS)
