"""Ways to look at the cluster that a test runs in. Workers import this module."""

import json
import urllib.request

import tinyray
from tests.support import wait_until


@tinyray.remote(max_calls=1)
def run_once(function, *args):
    return function(*args)


def command(*arguments, status=0):
    """Run `tinyray ARGUMENTS` in this process, on this session's cluster."""
    from click.testing import CliRunner

    from tinyray._cli.main import main

    address = tinyray.get_runtime_context().gcs_address
    result = CliRunner().invoke(main, [*map(str, arguments), "--address", address], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def command_json(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


def why(subject, expected):
    """Wait until the explanation has `expected` in it, and return it."""
    said = []
    try:
        wait_until(lambda: said.append(command("why", subject).stdout) or expected in said[-1])
    except AssertionError:
        raise AssertionError(f"wanted {expected!r}, got {said[-1:]}") from None
    return said[-1]


def task_id(ref):
    return ref.hex()[:-8]


def read_url(url, path, **request):
    """`url` is the dashboard's, with its token."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(
        urllib.request.Request(url.replace("/?", f"{path}?"), **request), timeout=30
    ) as response:
        return response.read().decode()


def scrape(url):
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families(read_url(url, "/metrics"))
    samples = [sample for family in families for sample in family.samples]
    values = {(s.name, *(value for _, value in sorted(s.labels.items()))): s.value for s in samples}
    assert len(values) == len(samples), "a series appears twice"
    return values
