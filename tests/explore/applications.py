"""Small applications, each with one bug. A scenario takes `fixed`, which chooses the bug or its fix."""

import asyncio
import contextlib
import random
import threading
import time

import tinyray
from tinyray import get
from tinyray.util import ActorPool
from tinyray.util.queue import Empty, Queue

APPLICATIONS = {}


def application(symptom, crashes=0):
    def register(scenario):
        APPLICATIONS[scenario.__name__] = scenario, crashes, symptom
        return scenario

    return register


@tinyray.remote
class Register:
    def __init__(self):
        self.value, self.version = 0, 0

    def read(self):
        return self.value, self.version

    def write(self, value):
        self.value, self.version = value, self.version + 1

    def add(self, amount):
        self.write(self.value + amount)


@tinyray.remote
def deposit(account, amount, fixed):
    if fixed:
        return get(account.add.remote(amount))
    balance, _ = get(account.read.remote())
    return get(account.write.remote(balance + amount))


@application("a deposit was lost")
def lost_update(fixed):
    account = Register.remote()
    get([deposit.remote(account, 10, fixed) for _ in range(2)])
    assert get(account.read.remote())[0] == 20, "a deposit was lost"


@tinyray.remote
class Bank:
    def __init__(self):
        self.balance = 100

    def credit(self, amount):
        self.balance += amount

    def pay(self, other, amount, fixed):
        self.balance -= amount
        receipt = other.credit.remote(amount)
        return [receipt] if fixed else [tinyray.put(get(receipt))]


@application("DeadlockError")
def banks_that_pay_each_other(fixed):
    north, south = Bank.remote(), Bank.remote()
    for receipts in get([north.pay.remote(south, 1, fixed), south.pay.remote(north, 2, fixed)]):
        get(receipts)


@tinyray.remote
class Ledger:
    def __init__(self):
        self.orders = []

    def charge(self, order, once):
        if not (once and order in self.orders):
            self.orders.append(order)

    def charges(self):
        return self.orders


@tinyray.remote
def checkout(ledger, order, fixed):
    get(ledger.charge.remote(order, fixed))


@application("charged twice", crashes=1)
def retried_charge(fixed):
    ledger = Ledger.remote()
    get(checkout.remote(ledger, "order 1", fixed))
    assert get(ledger.charges.remote()) == ["order 1"], "charged twice"


@tinyray.remote(max_restarts=1, max_task_retries=1)
class Tickets:
    def __init__(self, disk, fixed):
        self.disk, self.fixed = disk, fixed
        self.last = get(disk.read.remote())[0]

    def issue(self):
        self.last += 1
        saved = self.disk.write.remote(self.last)
        if self.fixed:
            get(saved)
        return self.last


@application("issued twice", crashes=1)
def reply_before_the_checkpoint(fixed):
    tickets = Tickets.remote(Register.remote(), fixed)
    numbers = [get(tickets.issue.remote()) for _ in range(3)]
    assert len(set(numbers)) == 3, "a ticket was issued twice"


@tinyray.remote
class Jobs:
    def __init__(self, jobs):
        self.waiting, self.done = list(jobs), set()

    def take(self, keep):
        return self.waiting and (self.waiting[0] if keep else self.waiting.pop(0))

    def finish(self, job):
        self.done.add(job)
        self.waiting = [other for other in self.waiting if other != job]

    def finished(self):
        return sorted(self.done)


@tinyray.remote
def drain(jobs, fixed):
    while job := get(jobs.take.remote(keep=fixed)):
        get(jobs.finish.remote(job))


@application("a job was lost", crashes=1)
def job_acknowledged_too_soon(fixed):
    jobs = Jobs.remote("ab")
    get(drain.remote(jobs, fixed))
    assert get(jobs.finished.remote()) == ["a", "b"], "a job was lost"


@tinyray.remote
class Ring:
    """It keeps the last ten events."""

    def __init__(self):
        self.events = []

    def publish(self, event):
        self.events.append(event)

    def head(self):
        return len(self.events)

    def since(self, position):
        start = max(position, len(self.events) - 10)
        return start, self.events[start:]


@tinyray.remote
def publish(ring, count):
    for event in range(count):
        get(ring.publish.remote(event))


@tinyray.remote
def follow(ring, fixed):
    position = get(ring.head.remote())
    start, events = get(ring.since.remote(position))
    return dict(enumerate(events, start if fixed else position))


@application("misnumbered")
def reader_lapped_in_a_ring_buffer(fixed):
    ring = Ring.remote()
    numbered, _ = get([follow.remote(ring, fixed), publish.remote(ring, 11)])
    assert all(number == event for number, event in numbered.items()), "events were misnumbered"


@tinyray.remote
class Parameters:
    """It keeps the last ten versions, to correct gradients that are stale."""

    def __init__(self, fixed):
        self.version, self.history, self.fixed = 0, {0: 1.0}, fixed

    def pull(self):
        return self.version

    def push(self, version):
        if self.fixed and version not in self.history:
            return
        self.version += 1
        self.history[self.version] = self.history[version] / 2
        self.history.pop(self.version - 10, None)


@tinyray.remote
def train(server, steps):
    for _ in range(steps):
        get(server.push.remote(server.pull.remote()))


@application("KeyError")
def straggler_of_a_parameter_server(fixed):
    server = Parameters.remote(fixed)
    get([train.remote(server, 1), train.remote(server, 10)])


@tinyray.remote
class Seats:
    def __init__(self, payments, fixed):
        self.free, self.payments, self.fixed = 1, payments, fixed

    async def book(self):
        if not self.free:
            return False
        self.free -= self.fixed
        await self.payments.add.remote(1)
        self.free -= not self.fixed
        return True


@application("sold twice")
def await_between_check_and_act(fixed):
    seats = Seats.remote(Register.remote(), fixed)
    assert sum(get([seats.book.remote() for _ in range(2)])) == 1, "the seat was sold twice"


@tinyray.remote(max_concurrency=2)
class Accounts:
    def __init__(self, audit):
        self.locks, self.audit = {name: threading.Lock() for name in "ab"}, audit

    def transfer(self, source, target, fixed):
        first, second = sorted((source, target)) if fixed else (source, target)
        with self.locks[first]:
            get(self.audit.add.remote(1))
            with self.locks[second]:
                return True


@application("deadlocked")
def locks_in_opposite_orders(fixed):
    accounts = Accounts.remote(Register.remote())
    get([accounts.transfer.remote(*pair, fixed) for pair in ("ab", "ba")])


@tinyray.remote
def square(number):
    return number * number


@application("out of order")
def results_paired_by_arrival(fixed):
    refs = [square.remote(number) for number in range(3)]
    pending, results = refs, {}
    while pending:
        (done,), pending = tinyray.wait(pending)
        results[refs.index(done) if fixed else len(results)] = get(done)
    assert results == {0: 0, 1: 1, 2: 4}, "results are out of order"


@tinyray.remote
def count_visit(fixed):
    named = Register.options(name="visits", lifetime="detached", get_if_exists=fixed)
    try:
        visits = tinyray.get_actor("visits")
    except ValueError:
        visits = named.remote()
    get(visits.add.remote(1))


@application("already taken")
def singleton_made_on_first_use(fixed):
    get([count_visit.remote(fixed) for _ in range(2)])


@tinyray.remote
def consume(queue, fixed):
    if fixed:
        try:
            return queue.get_nowait()
        except Empty:
            return None
    return None if queue.empty() else queue.get()


@application("deadlocked")
def queue_checked_before_it_is_read(fixed):
    queue = Queue()
    queue.put("job")
    assert set(get([consume.remote(queue, fixed) for _ in range(2)])) == {"job", None}


@tinyray.remote
class Resizer:
    def resize(self, image):
        time.sleep(random.random())
        return image.upper()


@application("wrong thumbnail")
def unordered_map_zipped_with_its_input(fixed):
    pool = ActorPool([Resizer.remote(), Resizer.remote()])
    thumbnails = (pool.map if fixed else pool.map_unordered)(lambda actor, x: actor.resize.remote(x), "abc")
    assert list(thumbnails) == ["A", "B", "C"], "wrong thumbnail"


@application("not warm")
def sleep_in_place_of_a_wait(fixed):
    cache = Register.remote()
    warming = deposit.remote(cache, 1, True)
    get(warming) if fixed else time.sleep(0.1)
    assert get(cache.read.remote())[0], "the cache is not warm"


@tinyray.remote
def upload(parts, fixed):
    try:
        get(parts.write.remote("half"))
        get(parts.write.remote("whole"))
    except KeyboardInterrupt:
        if fixed:
            get(parts.write.remote(0))
        raise


@application("half an upload")
def cancel_with_no_rollback(fixed):
    parts = Register.remote()
    ref = upload.remote(parts, fixed)
    tinyray.cancel(ref)
    tinyray.wait([ref])
    assert get(parts.read.remote())[0] != "half", "half an upload is left"


@tinyray.remote
class Versioned:
    """Its version has one digit."""

    def __init__(self, fixed):
        self.value, self.version, self.fixed = 0, 0, fixed

    def read(self):
        return self.value, self.version

    def swap(self, version, value):
        if version != self.version:
            return False
        self.value, self.version = value, version + 1 if self.fixed else (version + 1) % 10
        return True


@tinyray.remote
def increment(cell, times):
    while times:
        value, version = get(cell.read.remote())
        times -= get(cell.swap.remote(version, value + 1))


@application("increments were lost")
def version_that_wraps_around(fixed):
    cell = Versioned.remote(fixed)
    get([increment.remote(cell, 10), increment.remote(cell, 1)])
    assert get(cell.read.remote())[0] == 11, "increments were lost"


@tinyray.remote
def increment_or_give_up(cell, attempts):
    for _ in range(attempts):
        value, version = get(cell.read.remote())
        if get(cell.swap.remote(version, value + 1)):
            return
    raise RuntimeError("gave up")


@application("gave up")
def optimistic_writer_that_loses_ten_times(fixed):
    cell = Versioned.remote(True)
    get([increment.remote(cell, 10), increment_or_give_up.remote(cell, 11 if fixed else 10)])


@tinyray.remote
class Mutex:
    def __init__(self, fixed):
        self.holder, self.fixed = None, fixed

    def acquire(self, name):
        if self.holder is None or (self.fixed and self.holder == name):
            self.holder = name
            return True
        return False

    def release(self):
        self.holder = None


@tinyray.remote
def maintain(mutex, name):
    for _ in range(5):
        if get(mutex.acquire.remote(name)):
            return get(mutex.release.remote())
        time.sleep(60)
    raise TimeoutError("the lock is never released")


@application("never released", crashes=1)
def lock_held_by_the_dead(fixed):
    get(maintain.remote(Mutex.remote(fixed), "nightly"))


@tinyray.remote
class Mailbox:
    def __init__(self, fixed):
        self.letters, self.arrival, self.fixed = [], asyncio.Condition(), fixed

    async def post(self, letter):
        async with self.arrival:
            self.letters.append(letter)
            self.arrival.notify()

    async def collect(self):
        async with self.arrival:
            if not (self.fixed and self.letters):
                await self.arrival.wait()
            return self.letters.pop()


@tinyray.remote
def post(mailbox):
    get(mailbox.post.remote("hello"))


@application("deadlocked")
def notified_before_it_waits(fixed):
    mailbox = Mailbox.remote(fixed)
    get([mailbox.collect.remote(), post.remote(mailbox)])


@tinyray.remote
def pages(cursor, fixed):
    for page in range(3):
        yield page if fixed else get(cursor.read.remote())[0]
        get(cursor.add.remote(1))


@application("a page was skipped", crashes=1)
def generator_that_resumes_from_a_cursor(fixed):
    assert [get(ref) for ref in pages.remote(Register.remote(), fixed)] == [0, 1, 2], "a page was skipped"


@application("a write was lost")
def killed_before_it_has_flushed(fixed):
    disk, writer = Register.remote(), Resizer.remote()
    flushed = writer.__ray_call__.remote(lambda _: get(disk.write.remote(1)))
    if fixed:
        get(flushed)
    tinyray.kill(writer, wait=True)
    assert get(disk.read.remote())[0], "a write was lost"


@tinyray.remote
def validate(cache):
    get(cache.read.remote())
    raise ValueError("bad row")


@application("half a batch")
def sibling_that_outlives_a_failure(fixed):
    table = Register.remote()
    with contextlib.suppress(ValueError), tinyray.nursery() if fixed else contextlib.nullcontext():
        get([validate.remote(table), deposit.remote(table, 1, True)])
    get(table.write.remote(0))
    assert not get(table.read.remote())[0], "half a batch is left after the rollback"


@tinyray.remote
def charge_slowly(ledger, fixed):
    time.sleep(random.expovariate(1))
    get(ledger.charge.remote("order 1", fixed))


@application("charged twice")
def retried_after_a_timeout(fixed):
    ledger = Ledger.remote()
    first = charge_slowly.remote(ledger, fixed)
    if not tinyray.wait([first], timeout=2)[0]:
        get([charge_slowly.remote(ledger, fixed), first])
    assert get(ledger.charges.remote()) == ["order 1"], "charged twice"
