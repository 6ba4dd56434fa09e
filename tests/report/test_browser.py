import gzip
import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from bench_lib.report.pages import ASV_SITE, write_pages, write_run_page
from bench_lib.report.rendering import asset
from tests.history.nights import GPU, Nights, grid
from tests.report.publishing import gather_site
from tests.report.reading import FINDING

pytestmark = pytest.mark.slow

NAME = "<i>yolo</i> & co"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
LOCAL = ("file:", "data:", "blob:", "http://127.0.0.1:")
NO_PLOTLY = "Plotly = { newPlot: (chart) => (chart.on = () => {}), purge() {} };"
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
    """Fails the test on any console error, and on any request that leaves this machine."""
    page, trouble = browser.new_page(), []
    page.trouble = trouble
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(LOCAL) or trouble.append(request.url))
    yield page
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    nights = Nights(tmp_path_factory.mktemp("store"), grid(["encoder", NAME]))
    nights.add(8)
    nights.add(slower={NAME: 1.1}, fields={NAME: {"throttled_share": 0.5}})
    nights.add(4)
    nights.add(3, slower={NAME: 1.3}, models={NAME: {"sha256": "2" * 64}}, raw=True)
    nights.runs[-1].save_findings([FINDING.replace(arrays={"inputs/x": np.ones(3)})])
    (nights.store.folder / ASV_SITE).parent.mkdir(parents=True)
    (nights.store.folder / ASV_SITE).write_text("<title>asv</title>")
    write_pages(nights.store, pytest.fail)
    return nights


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """Three GPUs. The first ran long ago, on other files."""
    nights = Nights(
        tmp_path_factory.mktemp("machines"), grid(["clear", "close", "hot"], [1, 8], [1]), noise=0
    )
    nights.add(
        environment=GPU.replace(device="Old GPU"),
        models={"clear": {"sha256": "0" * 64}},
        slower={"close": 3, "hot": 3},
    )
    nights.add(
        environment=GPU.replace(device="Other GPU"),
        slower={"clear": 2, "close": 1.003, "hot": 1.5},
        fields={"hot": {"throttled_share": 0.6}},
    )
    nights.add(models={"clear": {"latency_budget_ms": 2.5}, "close": {"latency_budget_ms": 0.5}})
    return without_plotly(write_pages(nights.store, pytest.fail))


@pytest.fixture(scope="module")
def dashboard(nights, tmp_path_factory):
    """That of `nights`, in a copy of the store."""
    return without_plotly(
        shutil.copytree(nights.store.folder, tmp_path_factory.mktemp("copy") / "store") / "index.html"
    )


def without_plotly(dashboard):
    """Loading it and drawing take most of a test's time, and many look at no chart."""
    for path in (dashboard, dashboard.with_name("plotly.js")):
        path.write_text(path.read_text().replace(asset("plotly.js"), NO_PLOTLY))
    return dashboard


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value.path().read_bytes()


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
    page.locator("#alerts .moved a[href^='#history']").first.click()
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


def test_the_first_slow_run_marks_its_cells_and_says_what_differs_from_the_night_before(
    page, nights, dashboard
):
    page.goto(dashboard.as_uri())
    page.get_by_role("link", name=f"First seen in run {nights.runs[13].header.id}").click()
    expect(page.locator("#verdict.bad h1")).to_have_text("4 cells got slower")
    expect(page.locator("article", has_text=NAME).locator(".slower")).to_have_count(4)
    expect(page.locator(".slower")).to_have_count(4)
    expect(page.locator("#changes li")).to_have_text([f"model file of {NAME}: 1111111111 → 2222222222"])
    page.locator("#changes a").click()
    page.wait_for_url(f"**/runs/{nights.runs[12].header.id}/index.html")
    expect(page.locator("#verdict.good")).to_be_visible()


def test_a_machine_is_the_fastest_only_by_a_clear_and_fair_margin(page, machines):
    page.goto(machines.as_uri())
    badges = {"clear": ["fastest", "not alike"], "close": ["level", "level"], "hot": ["throttled 60%"]}
    for model, expected in badges.items():
        expect(page.locator("#side-by-side tr", has_text=model).first.locator(".badge")).to_have_text(
            expected
        )


def test_with_a_budget_the_heading_and_the_heat_map_show_the_choice(page, machines):
    page.goto(machines.as_uri())
    met, missed = page.locator("#model-1"), page.locator("#model-2")
    expect(met.locator("header")).to_contain_text("714 samples/s within the budget of 2.5 ms, with batch 1")
    expect(met.locator(".chosen")).to_contain_text("714")
    expect(met.locator(".over")).to_have_attribute("style", "--heat: 0%")
    expect(missed.locator("header")).to_contain_text("No cell meets the budget of 0.5 ms")
    expect(missed.locator(".over")).to_have_count(2)


def test_after_the_top_bar_and_back_the_filters_name_what_the_charts_show(page, dashboard):
    page.goto(dashboard.as_uri())
    page.select_option("[name=model]", "encoder")
    page.get_by_role("link", name="All runs").click()
    page.select_option("[name=batch]", "8")
    for place in ("#runs", "#history"):
        page.click(f".top a[href='{place}']")
    page.locator("#runs a").first.click()
    page.wait_for_url("**/runs/**")
    for _ in range(4):
        page.go_back()
        titles = page.locator("#series h4")
        model, batch = (page.input_value(f"[name={name}]") for name in ("model", "batch"))
        expect(titles).to_have_count(2 if batch else 4)
        assert model == "encoder"
        assert all(title.startswith(f"encoder, batch {batch}") for title in titles.all_inner_texts())


def test_a_link_to_an_unknown_series_says_so_and_shows_no_other(page, dashboard):
    page.goto(dashboard.as_uri() + "#history?model=<b>gone&batch=8")
    expect(page.locator("#unknown-series")).to_contain_text('no series with model "<b>gone"')
    expect(page.locator("#series figure")).to_have_count(0)
    page.select_option("[name=model]", "encoder")
    expect(page.locator("#series figure")).to_have_count(2)
    expect(page.locator("#unknown-series")).to_be_hidden()


def test_a_mailed_page_has_its_downloads_and_explains_its_other_links(page, nights, dashboard, tmp_path):
    store = nights.store.folder
    page.goto(shutil.copy(dashboard, tmp_path / "mailed.html").as_uri())
    assert download(page, "CSV") == (store / "cells.csv").read_bytes()
    assert json.loads(gzip.decompress(download(page, "Download a trace")))["traceEvents"]
    expect(page.locator("a[href$='.npz']")).to_have_count(0)
    page.locator("#runs a").first.click()
    expect(page.locator("dialog pre")).to_have_text(str(store))
    assert page.url.endswith("mailed.html")
    assert "ERR_FILE_NOT_FOUND" in page.trouble.pop()


def test_a_nights_page_that_is_mailed_says_why_it_has_no_charts(page, nights, tmp_path):
    page.goto(shutil.copy(nights.runs[-1].folder / "index.html", tmp_path / "mailed.html").as_uri())
    expect(page.locator(".chart").last).to_contain_text("plotly.js")
    assert json.loads(gzip.decompress(download(page, "Download a trace")))["traceEvents"]
    assert "ERR_FILE_NOT_FOUND" in page.trouble.pop()


def test_from_a_file_the_link_to_asv_says_how_to_serve_it(page, nights, dashboard):
    page.goto(dashboard.as_uri())
    page.get_by_role("link", name="asv").click()
    expect(page.locator("dialog pre")).to_contain_text(f"-d '{nights.store.folder}/asv/html'")


def test_every_link_of_the_published_site_works(page, nights, dashboard, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=gather_site(dashboard.parent, tmp_path).parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        site, links = f"http://127.0.0.1:{server.server_port}/site/", set()
        for path in (f"runs/{nights.runs[-1].header.id}/index.html", "index.html"):
            page.goto(site + path)
            links |= set(page.evaluate("[...document.links].map((link) => link.href.split('#')[0])"))
        pages = {link for link in links if not link.startswith("data:")}
        assert len(pages) == len(nights.runs) + 2
        assert [link for link in pages if not (link.startswith(site) and page.request.head(link).ok)] == []
        assert download(page, "CSV") == (nights.store.folder / "cells.csv").read_bytes()
        server.shutdown()


def test_an_alert_leads_with_speed_and_a_cure_has_no_backticks(page, tmp_path):
    nights = Nights(tmp_path, grid(["detector"], [1], [1]))
    nights.add(8)
    worse = {"slower": {"detector": 1.2}, "fields": {"detector": {"latency_p99_ms": 9.0}}}
    nights.add(**worse).save_findings([FINDING.replace(cure="Run `streambench <doctor>` first.")])
    page.goto(without_plotly(write_pages(nights.store, pytest.fail)).as_uri())
    alert = page.locator("#alerts details.card", has_text="p99 latency")
    expect(alert.locator("h3")).to_contain_text("detector: median latency")
    expect(page.locator("#findings dd", has_text="first.")).to_have_text("Run streambench <doctor> first.")
