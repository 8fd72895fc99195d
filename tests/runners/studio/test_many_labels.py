"""A built-in model that the page has never heard of, with a hundred labels as FreeSurfer's."""

import csv
import io
import zipfile

import numpy as np

from ..segment import phantoms
from .harness import NAMES
from .pages import download, drop, expect, fits_a_phone, picture


def test_it_is_offered_searched_summed_and_downloaded(open_tab, stand_in):
    values = np.kron(np.arange(1, 101).reshape(4, 5, 5), np.ones((4, 4, 4))).astype(np.int16)
    scan = phantoms.image(np.pad(values, 2), (5, 5, 5))  # Each label has 8 ml.
    page = open_tab("segment", stand_in)
    page.locator("[name=model]").select_option("stand-in")
    page.get_by_label("A mask for each").check()
    page.get_by_label("An STL surface").check()
    drop(page, "header", "t1.nii", scan.to_bytes())
    names, search = page.locator("tbody label:visible"), page.get_by_label("Find a structure")
    expect(names).to_have_text(list(NAMES.values()))

    search.fill("superior frontal")
    expect(page.get_by_text("2 of 100 match")).to_be_visible()
    for words in ("ctx-rh-superiorf", "Right superior frontal cortex"):
        search.fill(words)
        expect(names).to_have_text(["ctx-rh-superiorfrontal"])
    before = picture(page, ".viewer canvas")
    names.click()
    expect(page.locator(".viewer")).to_be_in_viewport(ratio=0.9)
    assert not np.array_equal(picture(page, ".viewer canvas"), before)

    search.fill("cerebral cortex")
    page.get_by_role("radio", name="totals").check()
    expect(page.locator("tbody td:visible")).to_have_text(
        [
            *("left_cerebral_cortex", "280.00", "right_cerebral_cortex", "280.00"),
            *("cerebral_cortex", "560.00"),
        ]
    )
    search.fill("")
    page.get_by_role("radio", name="structures").check()
    assert fits_a_phone(page)
    assert page.locator(".volumes").evaluate("list => list.scrollWidth <= list.clientWidth")

    rows = csv.DictReader(io.StringIO(download(page, "Volumes, CSV").path().read_text()))
    assert {row["name"]: float(row["ml"]) for row in rows} == dict.fromkeys(NAMES.values(), 8)
    for link, suffix in (("Masks, zip", ".nii.gz"), ("Surfaces, zip", ".stl")):
        zipped = zipfile.ZipFile(download(page, link).path()).namelist()
        assert set(zipped) == {name + suffix for name in NAMES.values()}
