"""Reading a report: as it was written, or as a real browser holds it."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.texts, self.tags, self.attributes = [], set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


def in_a_browser(path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome", "chrome"])), None)
    if browser is None:
        pytest.skip("No browser is on PATH.")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={path.with_name('profile')}"]
    flags += ["--no-sandbox"] if os.name == "posix" and os.geteuid() == 0 else []
    command = [browser, *flags, "--dump-dom", path.as_uri()]
    return Page(subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout)
