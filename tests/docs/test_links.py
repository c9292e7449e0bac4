from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, links


def targets(page):
    """Each relative link, with its file and its anchor."""
    for link in links(page):
        if not (parts := urlsplit(link)).scheme:
            path = (page.parent / unquote(parts.path)).resolve() if parts.path else page
            yield link, path, unquote(parts.fragment)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken = [
        link
        for link, path, anchor in targets(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_another_page_leads_to_each_page_and_picture():
    reached = {path for page in PAGES for _, path, _ in targets(page) if path != page}
    files = [path.resolve() for path in ROOT.glob("docs/**/*") if path.is_file()]
    assert [path.name for path in files if path not in reached] == []
