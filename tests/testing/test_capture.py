import logging
import os
import subprocess
import sys

import tinyray
from tests.support import Puppet, error_of, fetch, run


@tinyray.remote
class Crier:
    async def cry(self, text):
        print(text)


@tinyray.remote
def recite(texts):
    for text in texts:
        print(text)
        yield text


def test_what_a_call_printed_is_captured_once_its_result_is_there(tinyray_cluster, capsys):
    plain, threaded, crier = Puppet.remote(), Puppet.options(max_concurrency=2).remote(), Crier.remote()
    for _ in range(10):
        for call in (
            lambda: fetch(run.remote(print, "spoken")),
            lambda: fetch(run.remote(os.write, 1, b"spoken\n")),
            lambda: fetch(run.remote(lambda: subprocess.call(["echo", "spoken"]))),
            lambda: fetch(run.remote(lambda: fetch(run.remote(print, "spoken")))),
            lambda: error_of(run.remote(lambda: (print("spoken"), 1 / 0))),
            lambda: fetch(plain.run.remote(print, "spoken")),
            lambda: fetch(threaded.run.remote(print, "spoken")),
            lambda: fetch(crier.cry.remote("spoken")),
        ):
            call()
            assert capsys.readouterr().out.endswith(") spoken\n")
    fetch(run.remote(lambda: print("unfinished", end="", file=sys.stderr)))
    assert capsys.readouterr().err.endswith(") unfinished")


def test_what_a_generator_printed_is_captured_with_each_item(tinyray_cluster, capsys):
    shown = ""
    for ref in recite.remote([f"verse {number}." for number in range(20)]):
        text = fetch(ref)
        assert text in (shown := shown + capsys.readouterr().out)


def test_caplog_has_workers_records_at_the_levels_that_the_test_sets(tinyray_cluster, caplog):
    def speak():
        logger = logging.getLogger("shop.cart")
        logger.debug("counting")
        logger.info("%d items", 3, extra={"user": "ada", "cart": {1: object}})
        try:
            int("many")
        except ValueError:
            logger.exception("no total")
        return os.getpid()

    pid = fetch(run.remote(speak))
    assert caplog.record_tuples == [("shop.cart", logging.ERROR, "no total")]
    assert "ValueError: invalid literal" in caplog.text
    assert (caplog.records[0].process, caplog.records[0].funcName) == (pid, "speak")
    caplog.clear()
    with caplog.at_level(logging.INFO, "shop"):
        fetch(Puppet.remote().run.remote(speak))
    assert caplog.messages == ["3 items", "no total"]
    assert caplog.records[0].user == "ada"


def test_a_level_that_the_worker_sets_counts(tinyray_cluster, caplog):
    def speak():
        logging.getLogger("mill").setLevel(logging.INFO)
        logging.getLogger("mill").debug("too fine")
        logging.getLogger("mill").info("grinding")

    fetch(run.remote(speak))
    assert caplog.messages == ["grinding"]


def test_without_caplog_a_workers_logging_is_left_alone(tinyray_cluster):
    assert fetch(run.remote(lambda: (logging.root.level, logging.root.handlers))) == (logging.WARNING, [])
