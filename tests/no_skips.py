"""With TINYRAY_TEST_NO_SKIPS set, as in CI, a test that lacks a tool, a package or a namespace fails."""

import os

import pytest

# Nothing that CI could install would let these run.
EXCUSES = (
    "older Pythons evaluate annotations at once",
    "no store was written with this version of Python",
    "only root can act as another user",
)


def failed_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("TINYRAY_TEST_NO_SKIPS"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in EXCUSES:
            report.outcome, report.longrepr = "failed", f"this run may skip no test: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return failed_if_skipped((yield))
