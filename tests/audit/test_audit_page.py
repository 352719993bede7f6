"""An audit's page, in a real browser, and its summary for a pull request."""

import os
import shutil
from contextlib import redirect_stdout

import pytest

from hf_taskdesc import run_audit

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>"
LONG = "W" * 150
ROWS = [{"input": f"q{n} {MARKUP}", "output": ("cat", "dog")[n % 2], MARKUP: f"{LONG}{n % 3}"} for n in range(60)]
DESCRIBED = {
    "good": {"system": f"Be nice {MARKUP}.\n\nName the pet.", "user": "{{ input }}"},
    f"bad | @someone {MARKUP}{LONG}": "Refuse.",
}


def model(episode):
    if "Name the pet." in episode.description:
        return episode.answers[0]
    return f"no {MARKUP}{LONG}" if "Refuse" in episode.description else "cat"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    run_audit(ROWS, DESCRIBED, shots=[0], ablate=True, predictor=model, output_dir=folder)
    return folder


def test_the_summary_shows_users_text_as_text(folder):
    summary = (folder / "summary.md").read_text()
    assert summary.split("\n\n")[1].startswith("**Use 'good' with 0 examples: it scores 1.00, against 0.50")
    assert "@someone" not in summary and "<" not in summary.replace("\\<", "")
    table = next(part for part in summary.split("\n\n") if part.startswith("| Description"))
    assert len({line.replace("\\|", "").count("|") for line in table.splitlines()}) == 1


def test_the_page_is_written_although_no_one_reads_the_output(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)  # as `| head` does
    with pytest.raises(BrokenPipeError), os.fdopen(writer, "w") as pipe, redirect_stdout(pipe):
        run_audit(ROWS, DESCRIBED, shots=[0], predictor=model, output_dir=tmp_path)
    assert (tmp_path / "report.html").exists()


@pytest.fixture(params=[1280, 360], ids=["desktop", "phone"])
def page(request, folder):
    from playwright.sync_api import sync_playwright

    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        page, complaints, fetched = browser.new_page(viewport={"width": request.param, "height": 800}), [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((folder / "report.html").as_uri())
        yield page
        assert not complaints and [url for url in fetched if not url.startswith("data:")] == [page.url]


@pytest.mark.slow
def test_the_page_opens_with_the_answer_and_fits_its_screen(page):
    answer, plot = page.locator(".answer"), page.locator(".differences").first
    assert (
        answer.inner_text().startswith("Use 'good' with 0 examples") and "hurts with 0 examples" in answer.inner_text()
    )
    assert answer.bounding_box()["y"] < 150 < plot.bounding_box()["y"] < page.locator("h2").first.bounding_box()["y"]
    for line, is_above_zero in ((".line.helps", True), (".line.hurts", False)):
        zero, interval = (each.bounding_box() for each in plot.locator(f"{line} line").all())
        assert (interval["x"] > zero["x"]) == is_above_zero and interval["width"] > 20
    for details in page.locator("details").all():
        details.evaluate("details => details.open = true")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_a_description_is_shown_once_and_as_text_with_its_sentences_shaded(page):
    assert page.locator(".prompt").all_inner_texts() == [*DESCRIBED["good"].values(), "Refuse."]
    idle, carrying = page.locator("mark").all()
    shade = "mark => getComputedStyle(mark).backgroundColor"
    assert carrying.inner_text() == "Name the pet." and carrying.evaluate(shade) == "rgba(0, 114, 178, 0.55)"
    assert idle.evaluate(shade).endswith(", 0)")
    assert page.title() != "run" and page.locator("b, img[src=x]").count() == 0


@pytest.mark.slow
def test_a_reader_filters_the_changed_queries_and_sees_replies_side_by_side(page):
    shown = page.locator(".query:visible")
    assert shown.count() == 30 and page.locator("#shown").inner_text() == "30 shown"
    before, after = shown.first.locator(".reply").all()
    assert before.inner_text().endswith("cat") and after.inner_text().endswith(f"no {MARKUP}{LONG}")
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    page.select_option("#change", "fixed")
    assert shown.count() == 0
    page.select_option("#comparison", label="'good' against no description with 0 examples: fixed 30, broke 0")
    assert shown.count() == 30
    page.fill("#search", "Q13")
    assert shown.count() == 1 and f"q13 {MARKUP}" in shown.inner_text()
