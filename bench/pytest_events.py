"""A pytest plugin that logs each test as it goes, so that a crash or a hang loses nothing.

`-p bench.pytest_events --events=FILE` writes JSON lines, and `summarize` reads them back.
"""

import json
from collections import Counter

_MOST_CHARACTERS = 3000


def pytest_addoption(parser):
    parser.addoption("--events", help="a file for one JSON line for each event")


def pytest_configure(config):
    if path := config.getoption("events"):
        config.pluginmanager.register(_Log(path))


class _Log:
    def __init__(self, path):
        self.path = path

    def write(self, **event):
        with open(self.path, "a") as file:
            file.write(json.dumps(event) + "\n")

    def write_outcome(self, report):
        message = report.longreprtext[-_MOST_CHARACTERS:]
        self.write(test=report.nodeid, outcome=report.outcome, message=message)

    def pytest_collectreport(self, report):
        if not report.passed:
            self.write_outcome(report)

    def pytest_runtest_logstart(self, nodeid):
        self.write(running=nodeid)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.write_outcome(report)
        for key, value in report.user_properties if report.when == "call" else ():
            if key == "figure":
                self.write(figure={"test": report.nodeid, **value})

    def pytest_runtest_logfinish(self):
        self.write(running=None)


def summarize(path):
    """The counts of outcomes, the failures, the skips, the figures and any test left unfinished."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []  # A kill may cut the last.
    events = [json.loads(line) for line in lines]

    def those(outcome):
        chosen = (event for event in events if event.get("outcome") == outcome)
        return [{"test": event["test"], "message": event["message"]} for event in chosen]

    return {
        "counts": dict(Counter(event["outcome"] for event in events if "outcome" in event)),
        "failures": those("failed"),
        "skips": those("skipped"),
        "unfinished": next((e["running"] for e in reversed(events) if "running" in e), None),
        "figures": [event["figure"] for event in events if "figure" in event],
    }
