import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from bench_lib.report.pages import write_pages, write_run_page
from tests.history.nights import Nights, grid
from tests.report.reading import FINDING

pytestmark = pytest.mark.slow

NAME = "<i>yolo</i> & co"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
ALL_DRAWN = "[...document.querySelectorAll('.chart')].every((chart) => chart.querySelector('.trace'))"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test on any console error, and on any request that leaves the disk."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))
    yield page
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    nights = Nights(tmp_path_factory.mktemp("store"), grid(["encoder", NAME]))
    nights.add(8)
    nights.add(slower={NAME: 1.1}, fields={NAME: {"throttled_share": 0.5}})
    nights.add(4)
    nights.add(3, slower={NAME: 1.3}, models={NAME: {"sha256": "2" * 64}}, raw=True).save_findings([FINDING])
    write_pages(nights.store, pytest.fail)
    return nights


def visit(page, path):
    page.goto(path.as_uri())
    page.wait_for_function(ALL_DRAWN)


def test_filters_narrow_the_series_and_a_link_keeps_them(page, nights):
    visit(page, nights.store.folder / "index.html")
    titles = page.locator("#series h4")
    expect(titles.first).to_contain_text(NAME)  # What regressed comes first.
    page.click("#more-series")
    expect(titles).to_have_count(8)
    for name, value in {"model": "encoder", "batch": "8", "metric": "memory"}.items():
        page.select_option(f"[name={name}]", value)
    chosen = ["encoder, batch 8, 1 stream", "encoder, batch 8, 2 streams"]
    expect(titles).to_have_text(chosen)
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    expect(titles).to_have_text(chosen)
    expect(page.locator("#series figcaption").first).to_contain_text("memory in MiB, lower is better")


def test_an_alert_leads_to_its_series_and_a_point_to_its_run(page, nights):
    visit(page, nights.store.folder / "index.html")
    page.locator("#alerts .moved a").first.click()
    expect(page.locator("#series figure")).to_have_count(1)
    expect(page.locator("#series .annotation")).to_contain_text("%")
    _, _, nightly, marked, changed = page.locator("#series .scatterlayer .trace").all()
    assert [trace.locator(".point").count() for trace in (nightly, marked, changed)] == [16, 1, 1]
    nightly.locator(".point").nth(13).hover(force=True)
    expect(page.locator("#series .hovertext")).to_contain_text(f"model file of {NAME}")
    nightly.locator(".point").nth(13).click(force=True)
    page.wait_for_url((nights.runs[13].folder / "index.html").as_uri())
    page.wait_for_function(ALL_DRAWN)
    page.get_by_role("link", name="Dashboard").click()
    expect(page.locator("h1")).to_have_text("1 error, 1 regression")


def test_a_page_copied_alone_still_draws_its_charts(page, nights, tmp_path):
    for source in (nights.store.folder / "index.html", write_run_page(Nights(tmp_path).add(raw=True))):
        visit(page, shutil.copy(source, tmp_path / "alone.html"))
        expect(
            page.get_by_role("img", name="Latency distributions").locator(".cartesianlayer")
        ).to_have_count(2)


def test_a_phone_needs_no_sideways_scrolling(page, nights):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, nights.store.folder / "index.html")
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for link in page.locator(".top nav a").all():
        expect(link).to_be_in_viewport(ratio=1)


def test_charts_follow_the_theme(page, nights):
    visit(page, nights.store.folder / "index.html")
    tick = page.locator("#series .ytick text").first
    light = tick.evaluate("(text) => text.style.fill")
    page.emulate_media(color_scheme="dark")
    expect(tick).not_to_have_css("fill", light)
