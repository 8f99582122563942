// The overview, the three tables and the detail views.

const OVERVIEW_ROWS = 8;
const OUTCOMES = ["FINISHED", "FAILED", "CANCELLED", "RETRIED"];

function doing({ exit, running, answered }) {
  if (!exit) return answered === false ? "It does not answer, and may hold its GIL." : [...new Set(running)].join(", ");
  const step = exit.step === "sigkill" ? "SIGKILL sent" : `SIGKILL in ${exit.seconds_left.toFixed(1)} s`;
  return `${step}; asked by ${exit.asked_by}`;
}

const COLUMNS = {
  tasks: {
    Task: ["task_id", (task) => link("task", task.task_id, shortId(task.task_id))],
    Name: ["name", (task) => link("task", task.task_id, name(task.name))],
    State: ["state", (task) => badge(task.state)],
    Attempt: ["attempt_number", (task) => task.attempt_number],
    Worker: ["worker_pid", (task) => link("worker", task.worker_id, task.worker_pid)],
    Started: ["start_time_ms", (task) => clock(task.start_time_ms)],
    Duration: ["duration_ms", (task) => ifKnown(task.duration_ms, duration)],
    Error: ["error", (task) => prose(task.error)],
  },
  actors: {
    Actor: ["actor_id", (actor) => link("actor", actor.actor_id, shortId(actor.actor_id))],
    Class: ["class_name", (actor) => link("actor", actor.actor_id, name(actor.class_name))],
    Name: ["name", (actor) => name(actor.name)],
    State: ["state", (actor) => badge(actor.state)],
    Worker: ["pid", (actor) => link("worker", actor.worker_id, actor.pid)],
    Restarts: ["num_restarts", (actor) => actor.num_restarts],
    "Last death": ["error", (actor) => prose(actor.error)],
  },
  workers: {
    Pid: ["pid", (worker) => link("worker", worker.worker_id, worker.pid ?? "starting")],
    State: ["state", (worker) => badge(worker.state)],
    Memory: ["memory_bytes", (worker) => ifKnown(worker.memory_bytes, bytes)],
    CPU: ["cpu_percent", (worker) => ifKnown(worker.cpu_percent, (percent) => `${percent.toFixed(0)}%`)],
    Node: ["node_id", (worker) => shortId(worker.node_id)],
    Actor: ["class_name", (worker) => link("actor", worker.actor_id, name(worker.class_name))],
    Reserves: (worker) => name(amounts(worker.resources)),
    Doing: (worker) => prose(doing(worker)),
  },
};
const KEYS = {
  tasks: (task) => `${task.task_id}.${task.attempt_number}`,
  actors: (actor) => actor.actor_id,
  workers: (worker) => worker.worker_id,
};
const MORE_FACTS = {
  tasks: {
    Actor: (task) => link("actor", task.actor_id, task.actor_id),
    Needs: (task) => amounts(task.required_resources),
    "Caller's pid": (task) => task.owner_pid,
  },
  actors: {
    Needs: (actor) => amounts(actor.required_resources),
    Lifetime: (actor) => (actor.is_detached ? "detached" : `owned by pid ${actor.owner_pid}`),
    Namespace: (actor) => actor.ray_namespace,
  },
  workers: { "Tasks that it owns": (worker) => worker.in_flight_tasks },
};
const EVENT_COLUMNS = {
  Time: (event) => clock(event.time_ms),
  Of: (event) => [`${event.kind} `, `${event.kind}s` in COLUMNS ? link(event.kind, event.id, shortId(event.id)) : shortId(event.id)],
  Became: (event) => badge(event.state),
  Pid: (event) => event.pid,
  Detail: (event) => prose(event.summary),
};

const capital = (word) => word[0].toUpperCase() + word.slice(1);
const rowsOf = (kind, rows, options) => table(rows, COLUMNS[kind], { empty: `No ${kind}.`, key: KEYS[kind], ...options });

function resourceGauges(node) {
  if (node.state === "DEAD") return node.state_message;
  const all = Object.entries(node.resources_total).filter(([resource]) => !/^node:|^object_store_memory$/.test(resource));
  const used = ([resource, total]) => [resource, total - (node.resources_available[resource] ?? 0), total];
  // Unless some is reserved, "memory" would be taken for the memory in use.
  const shown = all.map(used).filter(([resource, some]) => resource !== "memory" || some);
  return shown.map(([resource, some, total]) => gauge(`${clip(resource)} ${amount(resource, some)} / ${amount(resource, total)}`, some, total));
}

function storeGauge({ store }) {
  if (!store) return null;
  const spilled = store.spilled_bytes ? `, ${bytes(store.spilled_bytes)} on disk` : "";
  const text = `${store.objects} objects, ${bytes(store.used_bytes)} / ${bytes(store.capacity_bytes)}${spilled}`;
  return gauge(text, store.used_bytes, store.capacity_bytes);
}

function tile(kind, counts) {
  const badges = Object.entries(counts).sort().map(([state, n]) => {
    const text = badge(state, `${count(n)} ${label(state)}`);
    return kind in COLUMNS ? el("a", { href: `#/${kind}?state=${state}` }, text) : text;
  });
  return el("div", "tile", el("h2", "", capital(kind)), badges.length ? badges : el("span", "note", "None"));
}

function firstRows(kind, state) {
  const total = state.totals[kind];
  const more = total > OVERVIEW_ROWS && note(el("a", { href: `#/${kind}` }, `All ${count(total)} ${kind}`));
  return section(kind, capital(kind), rowsOf(kind, state[kind].slice(0, OVERVIEW_ROWS)), more);
}

function overview(state) {
  const { Name, Worker, Error: Cause } = COLUMNS.tasks;
  const failed = state.states.tasks.FAILED;
  return [
    el("h1", "unseen", "Overview"),
    el("div", { id: "tiles" }, ["nodes", "workers", "actors", "tasks"].map((kind) => tile(kind, state.states[kind]))),
    state.failures.length > 0 && section("failures", "Latest failures",
      table(state.failures.slice(0, OVERVIEW_ROWS), { Name, Ended: (task) => clock(task.end_time_ms), Worker, Error: Cause }, { key: KEYS.tasks }),
      failed > OVERVIEW_ROWS && note(el("a", { href: "#/tasks?state=FAILED" }, `${count(failed)} have failed in all`))),
    section("waiting", "Waiting", table(state.waiting, {
      Name: (work) => (`${work.kind}s` in COLUMNS ? link(work.kind, work.id, name(work.name)) : name(work.name)),
      Count: (work) => count(work.count),
      Why: (work) => prose(work.why),
    }, { empty: "Nothing waits." })),
    section("timeline", "Task timeline", timeline(state)),
    firstRows("workers", state),
    firstRows("actors", state),
    section("functions", "Ended calls by function", table(state.functions, {
      Function: (row) => el("a", { href: `#/tasks?${new URLSearchParams({ q: row.name.split(".").at(-1) })}` }, name(row.name)),
      ...Object.fromEntries(OUTCOMES.map((key) => [capital(key.toLowerCase()), (row) => count(row.states[key] ?? 0)])),
    }, { empty: "None has ended.", key: (row) => row.name }),
    state.totals.functions > state.functions.length && note(`The ${state.functions.length} most frequent of ${count(state.totals.functions)} functions.`)),
    section("nodes", "Nodes", table(state.nodes, {
      Node: (node) => shortId(node.node_id),
      State: (node) => (node.is_draining ? badge("EXITING", "DRAINING") : badge(node.state)),
      Address: (node) => node.node_ip + (node.is_head_node ? " (head)" : ""),
      "Workers' memory": (node) => ifKnown(node.workers_memory_bytes, bytes),
      "Object store": storeGauge,
      Reserved: resourceGauges,
    }, { empty: "No nodes." })),
    section("jobs", "Jobs", table(state.jobs, {
      Job: (job) => shortId(job.job_id),
      Status: (job) => badge(job.status),
      "Driver's pid": (job) => job.driver_pid,
    }, { empty: "No jobs." })),
    section("events", "Recent events", table(state.events, EVENT_COLUMNS, { empty: "Nothing has happened yet." })),
  ];
}

function listing(kind, answer) {
  const { query } = route();
  const chosen = query.get("state") ?? "";
  const states = Object.entries({ ...(chosen && { [chosen]: 0 }), ...answer.states }).sort();
  const choice = (state, text) => el("a", { href: withQuery({ state, page: "" }), "aria-current": state === chosen, "data-key": state || "all" }, text);
  const turn = (text, page) => el("a", { href: withQuery({ page: Math.min(Math.max(page, 1), answer.pages) }), "aria-disabled": page < 1 || page > answer.pages }, text);
  return [
    el("h1", "", capital(kind)),
    el("section", { id: kind },
      el("div", "controls",
        el("input", { id: "search", type: "search", value: query.get("q") ?? "", placeholder: "Search", "aria-label": `Search ${kind}` }),
        el("nav", { class: "choices", "aria-label": "State" }, choice("", "All"), states.map(([state, n]) => choice(state, `${count(n)} ${clip(label(state))}`)))),
      el("nav", { id: "pages", "aria-label": "Paging" },
        turn("Previous", answer.page - 1), el("span", "note", `Page ${answer.page} of ${answer.pages}: ${count(answer.matching)} in all`), turn("Next", answer.page + 1)),
      rowsOf(kind, answer.rows, { isSortable: true, empty: chosen || query.get("q") ? `No ${kind} match.` : `No ${kind}.` }),
      kind === "tasks" && note(`Each process remembers its latest calls and errors. The overview has the totals.`),
      answer.omitted > 0 && note(`${count(answer.omitted)} more were not read.`)),
  ];
}

function details(kind, { row, why, errors, calls, output, events }) {
  const { Task, Name, Class, Error: _, "Last death": __, ...columns } = COLUMNS[kind];
  const facts = Object.entries({
    ...columns,
    ...MORE_FACTS[kind],
    [capital(kind.slice(0, -1))]: () => el("span", "id", route().id),
    ...(kind === "actors" && { Name }),
    Node: () => ifKnown(row.node_id, (id) => el("span", "id", id)),
    Job: () => ifKnown(row.job_id, (id) => el("span", "id", id)),
  }).map(([title, column]) => [title, (column[1] ?? column)(row)]).filter(([, value]) => value || value === 0);
  const title = { tasks: row.name, actors: row.class_name, workers: String(row.pid ?? "") }[kind];
  const isListed = kind === "tasks" ? calls.length > 1 : calls.length > 0;
  const outputTitle = kind === "tasks" ? "Last output of its worker" : "Last output";
  return [
    el("h1", { title }, `${capital(kind.slice(0, -1))} ${clip(title)}`),
    el("section", { id: "facts" }, el("p", { id: "why" }, clipWords(why)), el("dl", "", facts.map(([key, value]) => el("div", "", el("dt", "", key), el("dd", "", value))))),
    ...errors.map((error, index) => copyable(`error-${index}`, error.title, error.text)),
    output ? copyable("output", outputTitle, asDrawn(output), "log") : section("output", outputTitle, note("None is kept.")),
    isListed && section("calls", kind === "tasks" ? "Attempts" : "Latest calls", rowsOf("tasks", calls)),
    events.length > 0 && section("events", "Events", table(events, EVENT_COLUMNS, {})),
  ];
}
