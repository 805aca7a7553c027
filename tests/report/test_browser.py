"""Pages in Chromium. `opened` fails a test whose page logs or requests anything."""

import pytest

from support.browser import chromium, opened
from tcptune.units import format_rate

CHARTS = "[...document.querySelectorAll('.chart')]"
RANGES = f"{CHARTS}.map(chart => chart.layout.xaxis.range)"
HOSTILE = "</script><img src=x onerror=alert(1)><a href='//x.invalid'>%{y}</a><!--\ud800"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def traces(page, chart=0):
    found = page.evaluate(f"{CHARTS}[{chart}].data.map(t => ({{name: t.name, y: t.y, z: t.z}}))")
    return {trace["name"]: trace for trace in found}


def titles(page):
    return page.locator("h3").all_inner_texts()


def test_a_run_has_words_then_charts_with_linked_zoom_and_hover(browser, report, measured):
    result = measured("clean")
    with opened(browser, report(result)) as page:
        text = page.inner_text("body")
        order = [format_rate(result["throughput"]), "that the link can carry", "Verdict: "]
        order += ["Advice", "Over time", "Applied at the sender", "Audit of 192.0.2.2"]
        assert [text.index(one) for one in order] == sorted(map(text.index, order))
        assert len(titles(page)) == 5
        assert result["diagnosis"]["json"]["intervals"][-1]["limit"] in traces(page)
        assert list(traces(page, 1)) == ["In flight", "cwnd", "rwnd", "Send buffer"]
        rates = [rate / 1e6 for rate in result["series"]["json"][0]["throughput"]]
        assert traces(page)["Delivered"]["y"][1:] == pytest.approx(rates, rel=1e-4)
        assert page.evaluate(f"{CHARTS}.map(chart => chart.layout.shapes[0].x1)") == [0.5] * 5

        area = page.locator(".chart").nth(2).locator(".nsewdrag")
        area.hover(force=True)
        page.wait_for_function(
            "() => [...document.querySelectorAll('.hoverlayer')].every(one => one.textContent)"
        )
        box = area.bounding_box()
        page.mouse.down()
        page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + box["height"] / 2, steps=3)
        page.mouse.up()
        page.wait_for_function(f"() => {RANGES}.every(range => range[0] > 0)")
        assert page.evaluate(RANGES) == [pytest.approx([1.0, 1.5], abs=0.02)] * 5
        page.click("#reset")
        assert page.evaluate(RANGES) == [[0, 2]] * 5


def test_a_lossy_run_fits_a_phone_and_paper(browser, report, measured):
    result = measured("lossy")
    with opened(browser, report(result), 360, has_touch=True) as page:
        counts = traces(page, 3)["Retransmits"]["y"][1:]
        assert sum(counts) == result["retransmits"] > 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert set(page.evaluate(f"{CHARTS}.map(chart => chart.layout.width)")) == {680}


def test_streams_together_overlaid_and_alone(browser, report, measured):
    with opened(browser, report(measured("64 streams"))) as page:
        together = traces(page)["Delivered"]["y"]
        page.select_option("#streams", "overlaid")
        each = page.evaluate(f"{CHARTS}[0].data.filter(t => t.type != 'bar').map(t => t.y)")
        assert len(each) == 64
        assert list(map(sum, zip(*each))) == pytest.approx(together, rel=1e-3)
        page.select_option("#streams", "63")
        assert traces(page)["Delivered"]["y"] == each[63]


def test_a_sweep_has_bars_and_a_heat_map(browser, report, measured):
    result = measured("sweep")
    with opened(browser, report(result)) as page:
        assert titles(page)[:2] == ["Rate by setting", "Rate by window-size and parallel"]
        rates = {
            (one["spec"]["window-size"], one["spec"]["parallel"]): one["throughput"] / 1e6
            for one in result["trials"]["json"]
        }
        expected = [[rates[size, streams] for streams in (1, 2)] for size in (32768, 131072)]
        assert traces(page, 1)[None]["z"] == [pytest.approx(row, rel=1e-4) for row in expected]


def test_a_search_has_its_path(browser, report, measured):
    result = measured("search")
    with opened(browser, report(result)) as page:
        assert titles(page)[0] == "The path that the search took"
        assert len(traces(page)["Fastest so far"]["y"]) == len(result["trials"]["json"])


def test_udp_has_offered_loss_and_jitter(browser, report, measured):
    with opened(browser, report(measured("udp"))) as page:
        assert titles(page)[:3] == ["Throughput", "Loss", "Jitter"]
        assert {"Offered", "Delivered"} <= set(traces(page))


def test_a_comparison_names_what_changed(browser, report, measured):
    before, after = measured("clean"), measured("lossy")
    after["hosts"]["json"]["dest"]["facts"]["kernel"] = "9.9.9"
    with opened(browser, report(before, after, measured("failed"))) as page:
        assert list(traces(page)) == ["A", "B"]
        text = page.inner_text("body")
        assert "window-size\t65536\t-\t-" in text and "C. Failed" in text
    assert "<td>dest kernel</td>" in report(before, after).read_text()


def test_text_from_a_result_stays_text(browser, report, measured):
    result = measured("sweep")
    diagnosis = result["diagnosis"]
    result.update(warnings=[HOSTILE], congestion=HOSTILE)
    diagnosis.update(limit=HOSTILE, summary=HOSTILE)
    diagnosis["json"]["intervals"][0]["limit"] = HOSTILE
    result["best"]["command"] = HOSTILE
    result["hosts"]["json"]["dest"]["facts"][HOSTILE] = HOSTILE
    result["trials"]["settings"]["json"][0].update(limit=HOSTILE, reason=HOSTILE)
    with opened(browser, report(result)) as page:
        assert page.locator("img, a").count() == 0
        assert HOSTILE[:-1] in page.inner_text(".alert")
        for chart in (0, 2):
            legend = page.locator(".chart").nth(chart).locator(".legend").text_content()
            assert "</script><img src=x onerror=alert(1)><a href='//x.invalid'>" in legend
