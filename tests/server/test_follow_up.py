"""Follow-up and phantom studies in a real browser."""

import csv
import re

import pytest
from playwright.sync_api import expect

from lungseg_app.commands.simulate import simulate_phantoms
from lungseg_app.simulators.ct.chest import Design
from tests.support.browser import Viewer, loaded
from tests.support.follow_up import patient
from tests.support.server import serving


def downloaded(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link, exact=True).click()
    return list(csv.DictReader(download.value.path().open(encoding="utf-8-sig")))


def test_a_reader_sees_each_earlier_lesion_and_corrects_a_pairing(browser, tmp_path):
    with serving(patient(tmp_path / "studies")) as server:
        page = (viewer := Viewer(browser, server, (1366, 768))).page
        viewer.open("a-second")
        rows = page.locator("#lungseg-lesions > li")
        expect(rows).to_have_text(
            [re.compile(r"^1.*growth \(\+\d+ %\), doubling in"), re.compile("^2.*no change"), re.compile("^4.*new")]
        )
        assert loaded(page.get_by_alt_text(re.compile("Lesion [12] on 2025-01-01"))) == 2
        expect(page.locator("#lungseg-setting")).to_have_text(
            "Since 2025-01-01: growth 1, no change 1, new 1, vanished 1."
        )
        page.get_by_title("Show where lesion 3 was").click()
        expect(page.locator("#lungseg-missing")).to_contain_text("vanished")
        expect(page.locator(".lungseg-ring")).to_have_count(1)

        page.get_by_title("Show lesion 4").click()
        page.get_by_label("Earlier lesion").select_option("3")
        expect(page.locator("#lungseg-missing")).to_be_hidden()
        viewer.press("q")
        viewer.press("q")
        page.get_by_label("Earlier lesion").select_option("new")
        expect(page.locator("#lungseg-missing")).to_contain_text("2: was")
        viewer.press("Control+z")
        expect(page.locator("#lungseg-missing")).to_be_hidden()
        viewer.press("s")
        viewer.open("a-second")
        expect(rows).to_have_text([re.compile(f"^{number}") for number in (1, 2, 3)])

        page.goto(server.url)
        page.get_by_role("link", name="Follow-up").click()
        assert loaded(page.get_by_alt_text("Each lesion's volume by date")) == 1
        later = [(row["lesion"], row["read_by"]) for row in downloaded(page, "As CSV") if row["id"] == "a-second"]
        assert later == [(number, "local") for number in "123"] and not (viewer.errors or viewer.foreign)


def test_a_phantoms_plots_and_table_are_in_the_browser(browser, tmp_path):
    design = Design(4, (6, 11), (20, 100), 1.0, 1.25, 30)
    simulate_phantoms(tmp_path / "studies", "", 4, 1, design, 3, None, None, False)
    with serving(tmp_path / "studies") as server:
        page = Viewer(browser, server).page
        for link in ("Report", "Report of all cases", "Phantom studies"):
            page.goto(server.url)
            page.get_by_role("link", name=link, exact=True).first.click()
            expect(page.get_by_text("against the true nodules in nodules.csv")).to_be_visible()
            assert loaded(page.locator(".plot")) == 1
        assert float(downloaded(page, "As CSV")[0]["bias_percent"]) == pytest.approx(0, abs=8)
        assert len(downloaded(page, "Each nodule as CSV")) == 12
