"""Says in a sentence or two why something is as it is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from tinyray._observe import views
from tinyray._observe.lookup import TASK_ID_DIGITS, ambiguous, bare_name, not_found
from tinyray._observe.phrases import error_summary, listed
from tinyray._observe.shortage import explain_group, shortage
from tinyray._observe.survey import Survey, survey
from tinyray._wire.messages import Row

TOPICS = ("nodes", "jobs", "workers", "actors", "tasks", "objects", "placement_groups", "events")
_LONGEST_CHAIN = 20
_NO_ANSWER = "That process does not answer, so it is stopped or holds its GIL: see `tinyray stack`."
_OWNED_NOUNS = {
    "in_flight_tasks": "in-flight task",
    "owned_actors": "actor",
    "shared_objects": "shared object",
}
_HOLDER_PHRASES = {
    "LOCAL_REFERENCE": "a ref in pid {pid}",
    "ACTOR_HANDLE": "a handle in pid {pid}",
    "USED_BY_PENDING_TASK": "the pending task {by} of pid {pid}",
    "CAPTURED_IN_OBJECT": "a ref inside object {by} of pid {pid}",
    "BORROWED": "a ref in pid {pid}, which did not answer",
    "PICKLED": "a ref that pid {pid} pickled by hand, which pins it for good",
    "PINNED_IN_MEMORY": "an array or buffer in pid {pid} that reads its memory",
}


def explain(address: str, name: str, seconds: float) -> Row:
    """`name` is an id, the start of one, the repr of a ref or a handle, a worker's pid or an actor's name."""
    name = bare_name(name)
    found = survey(address, TOPICS, seconds, prefix=name[:TASK_ID_DIGITS].lower())
    if Explainer(found).is_blocked(name):  # so the tasks that it waits for are needed too
        found = survey(address, TOPICS, seconds)
    return Explainer(found).explain(name)


class Explainer:
    def __init__(self, found: Survey) -> None:
        self._survey = found
        self._knows_objects = "objects" in found.topics
        self.rows = {
            kind: {row[f"{kind}_id"]: row for row in reversed(views.KINDS[f"{kind}s"].rows(found))}
            if kind != "object" or self._knows_objects
            else {}
            for kind in ("node", "job", "worker", "actor", "task", "object", "placement_group")
        }
        running = [call for report in found.clients.values() for call in report.get("running", ())]
        self._running = {call["task_id"]: call for call in running}
        self._waits = {call["task_id"]: call["blocked"] for call in running if "blocked" in call}
        exits = (event for event in views.events(found) if event["state"] == "GONE")
        self.rows["past_worker"] = {event["id"]: event for event in exits}

    def is_blocked(self, name: str) -> bool:
        kind, id_ = self._find(name)
        return kind in ("task", "object") and id_[:TASK_ID_DIGITS] in self._waits

    def explain(self, name: str) -> Row:
        kind, id_ = self._find(name)
        text = self.describe(kind, id_)
        kind = kind.removeprefix("past_")
        return {"kind": kind, "id": id_, "explanation": text, "unanswered": self._survey.unanswered}

    def describe(self, kind: str, id_: str) -> str:
        """Each kind has a method of its name below."""
        text: str = getattr(self, f"_{kind}")(self.rows[kind][id_])
        return text

    def _find(self, name: str) -> tuple[str, str]:
        text = name.lower()
        every = [(kind, id_, row) for kind, rows in self.rows.items() for id_, row in rows.items()]
        # A handle is an object with its actor's id, and would make that id ambiguous.
        every = [one for one in every if one[0] != "object" or one[1] not in self.rows["actor"]]
        for fits in (  # the first test that anything passes decides
            lambda kind, id_, row: id_ == text,
            lambda kind, id_, row: kind == "worker" and str(row["pid"]) == name,
            lambda kind, id_, row: kind == "past_worker" and str(row["pid"]) == name,
            lambda kind, id_, row: kind == "actor" and row["name"] == name and row["state"] != "DEAD",
            lambda kind, id_, row: kind in ("actor", "placement_group") and row["name"] == name,
            lambda kind, id_, row: kind == "task" and len(text) > len(id_) and text.startswith(id_),
            # A worker's id starts those of the tasks and objects that it owns.
            lambda kind, id_, row: kind not in ("task", "object") and id_.startswith(text),
            lambda kind, id_, row: id_.startswith(text),
        ):
            found = [(kind, id_) for kind, id_, row in every if fits(kind, id_, row)]  # type: ignore[no-untyped-call]
            if len(found) > 1:
                raise ambiguous(name, found)
            if found:
                return found[0]
        message = f"nothing is known by the id {name!r}: `tinyray list KIND` shows what is."
        raise not_found(message, self._survey.unanswered)

    def _task(self, task: Row, chain: tuple[str, ...] = ()) -> str:
        title, state = f"Task {task['name']}", task["state"]
        if state == "FINISHED":
            return f"{title} has finished, in pid {task['worker_pid']}."
        if state == "FAILED":
            error = error_summary(task["error_message"] or "")
            return f"{title} has failed ({task['error_type']}){error and ': '}{error}"
        if state == "PENDING_ARGS_AVAIL":
            return f"{title} {_awaited(task['missing_arguments'])}"
        if task["worker_id"]:
            worker = self.rows["worker"].get(task["worker_id"], {})
            if task["worker_id"] in self._survey.silent:
                now = "is running in" if state == "RUNNING" else "was sent to"
                return f"{title} {now} pid {task['worker_pid']}. {_NO_ANSWER}"
            if state == "RUNNING":
                return f"{title} is running in pid {task['worker_pid']}{self._blocked(task, chain)}"
            ahead = listed(worker.get("running", ()))
            text = f"{title} is queued in pid {task['worker_pid']}{ahead and ', behind '}{ahead}."
            first = [id_ for id_, call in self._running.items() if call["worker_id"] == task["worker_id"]]
            return text + (self._next_in(chain, first[0]) if chain and first else "")
        if actor := self.rows["actor"].get(task["actor_id"]):
            if actor["state"] == "ALIVE":
                return f"{title} waits behind an earlier call on its actor, whose arguments are not ready."
            return f"{title} waits for its actor. {self._actor(actor)}"
        return f"{title} {shortage(task, self.rows)}"

    def _blocked(self, task: Row, chain: tuple[str, ...]) -> str:
        if not (wait := self._waits.get(task["task_id"])) or not wait["on"]:
            return "."
        ids = list(dict.fromkeys(id_[:TASK_ID_DIGITS] for id_ in wait["on"]))
        names = listed(self.rows["task"].get(id_, {}).get("name", f"object {id_[:12]}") for id_ in ids)
        text = f", which is blocked in get() or wait() at {wait['at']}, on {names}."
        return text + self._next_in((*chain, task["task_id"]), ids[0])

    def _next_in(self, chain: tuple[str, ...], task_id: str) -> str:
        if task_id in chain:
            return " That closes a circle."
        task = self.rows["task"].get(task_id) or self._running.get(task_id)
        return f" {self._task(task, chain)}" if task and len(chain) < _LONGEST_CHAIN else ""

    def _actor(self, actor: Row) -> str:
        title, state = f"Actor {actor['class_name']}", actor["state"]
        worker = self.rows["worker"].get(actor["worker_id"])
        if state == "DEAD":
            death = actor["death_cause"]
            killer = death["cause"] == "killed" and actor["killed_by_pid"]
            return f"{title} is dead: {death['message']}." + (f" Pid {killer} asked." if killer else "")
        if state == "EXITING":
            return f"{title} is exiting. " + (
                self._worker(worker) if worker else "Its node has yet to confirm."
            )
        if state == "DEPENDENCIES_UNREADY":
            report = self._survey.clients.get(actor["owner_id"], {}).get("objects", {})
            missing = report.get("missing_for_constructors", {}).get(actor["actor_id"], ())
            return f"{title} {_awaited(missing)}"
        if state == "ALIVE" and not self._knows_objects:
            return f"{title} is alive in pid {actor['pid']}."
        if state == "ALIVE":
            handle = self.rows["object"].get(actor["actor_id"])
            keeper = "it is detached, so only kill() ends it" if actor["is_detached"] else _holders(handle)
            return f"{title} is alive in pid {actor['pid']}: {keeper}."
        restart = (
            f"is restarting, because {cause['message']}. It " if (cause := actor["restart_cause"]) else ""
        )
        if worker:
            return f"{title} {restart}is running its constructor in pid {worker['pid']}."
        return f"{title} {restart}{shortage(actor, self.rows)}"

    def _worker(self, worker: Row) -> str:
        title, state = f"Worker {worker['pid']}", worker["state"]
        owned = [
            f"{worker[field]} {noun}{'s' * (worker[field] != 1)}"
            for field, noun in _OWNED_NOUNS.items()
            if worker[field]
        ]
        owns = f" It owns {listed(owned)}." if owned else ""
        if worker["worker_id"] in self._survey.silent:
            owns = f" {_NO_ANSWER}"
        if order := worker["exit"]:
            step = "It has been sent SIGKILL, and is not yet reaped."
            if order["step"] != "sigkill":
                doing = f"running {listed(worker['running'])}" if worker["running"] else "in its exit hooks"
                doing = "" if worker["worker_id"] in self._survey.silent else f" is still {doing}, and"
                step = f"It{doing} gets SIGKILL in {order['seconds_left']:.1f} s."
            told = f"{title} was told to exit {order['seconds_ago']:.1f} s ago by {order['asked_by']}"
            return f"{told}. {step}{owns}"
        if state == "STARTING":
            return f"{title} is starting, which includes setting up its runtime_env."
        if actor := self.rows["actor"].get(worker["actor_id"]):
            return f"{title} hosts an actor. {self._actor(actor)}{owns}"
        if state == "IDLE" and owned:
            return f"{title} is idle, but stays because it owns {listed(owned)}."
        if state == "IDLE":
            return f"{title} is idle, and is kept for its job's next task.{owns}"
        doing = listed(worker["running"]) or "tasks"
        if state == "BLOCKED":
            return (
                f"{title} is running {doing}, which is blocked in get() or wait() and has lent its CPU.{owns}"
            )
        return f"{title} is running {doing} for pid {worker['leased_to_pid']}.{owns}"

    def _past_worker(self, event: Row) -> str:
        return f"Worker {event['pid']} is gone: {event['message']}."

    def _object(self, row: Row) -> str:
        task = self.rows["task"].get(row["object_id"][:TASK_ID_DIGITS])
        if task and row["task_status"] == "PENDING":
            return f"The object has no value yet. {self._task(task)}"
        failure = f" {self._task(task)}" if task and row["task_status"] == "FAILED" else ""
        return f"The object takes {row['object_size']:,} bytes, and {_holders(row)}.{failure}"

    def _placement_group(self, group: Row) -> str:
        return explain_group(group, self.rows)

    def _node(self, node: Row) -> str:
        silent = node["node_id"] in self._survey.silent
        remark = node["state_message"] or ("it does not answer" if silent else "it answers")
        return f"Node {node['node_ip']} (pid {node['pid']}) is {node['state']}: {remark}."

    def _job(self, job: Row) -> str:
        states = Counter(w["state"] for w in self.rows["worker"].values() if w["job_id"] == job["job_id"])
        workers = listed(f"{count} {state}" for state, count in states.items()) or "none"
        return f"The job of pid {job['driver_pid']} is {job['status']}. Its workers: {workers}."


def _awaited(missing: Iterable[tuple[int | str, str]]) -> str:
    arguments = listed(f"argument {key!r} (object {id_})" for key, id_ in missing) or "arguments"
    return f"waits for its {arguments}, which a task has yet to return."


def _holders(row: Row | None) -> str:
    holds = [
        _HOLDER_PHRASES[hold["reference_type"]].format(**hold) for hold in (row["held_by"] if row else ())
    ]
    return f"it is kept by {listed(holds)}" if holds else "no process that answered holds it"
