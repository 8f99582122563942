import json
import logging
import re

import pytest

import tinyray
from tests.support import Puppet, echo, fetch, run, wait_until, within
from tinyray._observe import starvation
from tinyray.util import placement_group


@pytest.fixture
def impatient(monkeypatch, shutdown_after):
    monkeypatch.setattr(starvation, "WAIT_SECONDS", 0.2)
    monkeypatch.setattr(starvation, "_IDLE_SHARE", 1)
    monkeypatch.setattr("tinyray._api.session._FIRST_LOOK_SECONDS", 0)
    tinyray.init(num_cpus=2)


def test_work_that_actors_starve_gets_one_warning_of_each_kind(impatient, caplog, board):
    fetch((_holder := Puppet.options(num_cpus=1).remote()).pid.remote())
    _refs = [run.remote(board.hang, "busy"), echo.remote()]  # a task's end would let this one run
    board.wait("busy")
    _refs += [echo.options(num_cpus=2, name="wide").remote() for _ in range(5)]
    (message,) = wait_until(lambda: caplog.messages)
    assert re.match(r"Task wide needs 2 CPU, and waits for CPU, held by .*actor Puppet in pid \d+", message)
    _actors = [Puppet.options(num_cpus=1.5).remote() for _ in range(3)]
    wait_until(lambda: len(caplog.messages) > 1)
    placement_group([{"CPU": 1}] * 2, name="pair")
    wait_until(lambda: len(caplog.messages) > 2)
    _, of_actor, of_group = caplog.messages
    assert of_actor.startswith("Actor Puppet needs 1.5 CPU, and waits for CPU, held by")
    assert of_group.startswith("Placement group pair is PENDING") and "actor Puppet" in of_group


def test_work_inside_and_outside_a_placement_group_is_warned_of(impatient, caplog):
    group = placement_group([{"CPU": 2}], name="all")
    fetch((_holder := Puppet.options(num_cpus=2, **within(group)).remote()).pid.remote())
    _refs = echo.options(name="inside", **within(group)).remote(), echo.options(name="outside").remote()
    wait_until(lambda: len(caplog.messages) > 1)
    inside, outside = sorted(caplog.messages)
    assert "held by actor Puppet" in inside and "held by placement group all" in outside


def test_a_huge_function_or_class_gets_one_warning(cluster, caplog):
    table = bytes(11_000_000)

    @tinyray.remote
    def look_up(index):
        return table[index]

    @tinyray.remote
    class Index:
        def size(self):
            return len(table)

    fetch([look_up.remote(0), look_up.options(num_cpus=0).remote(1), run.remote(len, table)])
    fetch([Index.remote().size.remote() for _ in range(2)])
    warnings = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert [re.search(r"(look_up|Index) is 11 MB.*put\(\)", text)[1] for text in warnings] == [
        "look_up",
        "Index",
    ]


@pytest.mark.parametrize("encoding", ["TEXT", "JSON"])
def test_a_logging_config_sets_the_level_and_the_format_everywhere(shutdown_after, capsys, encoding):
    def speak():
        logging.getLogger("app").debug("too fine")
        logging.getLogger("app").info("epoch %d", 1, extra={"loss": 0.5})
        return tinyray.get_runtime_context().get_task_id()

    before = logging.root.level, logging.root.handlers[:]
    tinyray.init(num_cpus=1, logging_config=tinyray.LoggingConfig(encoding, "INFO", ["name"]))
    job_id, task_ids = tinyray.get_runtime_context().get_job_id(), [speak(), fetch(run.remote(speak))]
    tinyray.shutdown()
    assert (logging.root.level, logging.root.handlers) == before
    for line, task_id in zip(capsys.readouterr().err.splitlines(), task_ids, strict=True):
        if encoding == "JSON":
            fields = json.loads(line[line.index("{") :])
            assert (fields["levelname"], fields["message"]) == ("INFO", "epoch 1")
        else:
            assert re.search(r"\tINFO test_warnings.py:\d+ -- epoch 1 ", line)
            fields = dict(re.findall(r" (\w+)=(\S+)", line))
        assert (fields["name"], float(fields["loss"])) == ("app", 0.5)
        assert (fields["job_id"], fields.get("task_id")) == (job_id, task_id)


@pytest.mark.parametrize(
    "bad", [{"encoding": "XML"}, {"log_level": "LOUD"}, {"additional_log_standard_attrs": ["colour"]}]
)
def test_a_bad_logging_config_names_its_fault(bad):
    with pytest.raises(ValueError, match=r"XML|LOUD|colour"):
        tinyray.LoggingConfig(**bad)


def test_a_logging_config_warns_of_an_argument_that_it_ignores():
    with pytest.warns(UserWarning, match="ignores loglevel"):
        tinyray.LoggingConfig(loglevel="DEBUG")


def test_shutdown_warns_of_no_restart(shutdown_after, caplog):
    tinyray.init(num_cpus=1)
    actors = [Puppet.options(max_restarts=1).remote() for _ in range(4)]
    fetch([actor.pid.remote() for actor in actors])
    tinyray.shutdown()
    assert not caplog.messages
