// Users name tasks, actors and resources, so all text enters the page as text nodes.

const TONES = {
  good: ["ALIVE", "FINISHED", "CREATED"],
  work: ["BUSY", "RUNNING", "SUBMITTED_TO_WORKER"],
  wait: ["STARTING", "BLOCKED", "EXITING", "STOPPING", "RESTARTING", "RESCHEDULING", "DEPENDENCIES_UNREADY"],
  bad: ["DEAD", "FAILED"],
};
const TASK_LABELS = {
  PENDING_ARGS_AVAIL: "AWAIT ARGUMENTS",
  PENDING_NODE_ASSIGNMENT: "AWAIT A WORKER",
  SUBMITTED_TO_WORKER: "SENT",
};
const WORKER_ORDER = ["EXITING", "BLOCKED", "BUSY", "STARTING", "IDLE"];
const TIMELINE_MS = 60_000;

function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.map((child) => child ?? ""));
  return element;
}

function tone(state) {
  return state.startsWith("PENDING") ? "wait" : Object.keys(TONES).find((key) => TONES[key].includes(state)) ?? "";
}

const badge = (state, text = state) => el("span", `state ${tone(state)}`, text);
const note = (text) => el("p", "note", text);
const shortId = (id) => Object.assign(el("span", "id", id.slice(0, 10)), { title: id });
const clock = (ms) => new Date(ms).toLocaleTimeString([], { hour12: false });
const number = (value) => String(+value.toFixed(4));
const bytes = (n) => (n < 2 ** 30 ? `${(n / 2 ** 20).toFixed(1)} MiB` : `${(n / 2 ** 30).toFixed(1)} GiB`);
const amount = (name, value) => (name.endsWith("memory") ? bytes(value) : number(value));
const amounts = (all) => Object.entries(all).map(([name, value]) => `${amount(name, value)} ${name}`).join(" + ");

function lastLine(text) {
  const lines = text.trim().split("\n");
  return Object.assign(el("span", "", lines[0], lines.length > 1 ? ` ${lines.at(-1)}` : ""), { title: text });
}

function table(rows, total, empty, columns) {
  if (!rows.length) return [note(empty)];
  const head = el("tr", "", ...Object.keys(columns).map((title) => el("th", "", title)));
  const body = rows.map((row) => el("tr", "", ...Object.values(columns).map((cell) => el("td", "", cell(row)))));
  const cut = total > rows.length ? [note(`The first ${rows.length} of ${total}.`)] : [];
  return [el("table", "", el("thead", "", head), el("tbody", "", ...body)), ...cut];
}

function gauge(label, used, total) {
  const fill = el("div");
  fill.style.width = `${Math.min(100, (100 * used) / total)}%`;
  return el("div", "gauge", label, el("div", "", fill));
}

function resourceGauges(node) {
  if (node.state === "DEAD") return node.state_message;
  const shown = Object.entries(node.resources_total).filter(([name]) => !/^node:|^object_store_memory$/.test(name));
  return el("div", "", ...shown.map(([name, total]) => {
    const used = total - (node.resources_available[name] ?? 0);
    return gauge(`${name} ${amount(name, used)} / ${amount(name, total)}`, used, total);
  }));
}

function storeGauge({ store }) {
  if (!store) return "";
  const spilled = store.spilled_bytes ? `, ${bytes(store.spilled_bytes)} on disk` : "";
  const label = `${store.objects} objects, ${bytes(store.used_bytes)} / ${bytes(store.capacity_bytes)}${spilled}`;
  return gauge(label, store.used_bytes, store.capacity_bytes);
}

function doing({ exit, running }) {
  if (!exit) return [...new Set(running)].join(", ");
  const step = exit.step === "sigkill" ? "SIGKILL sent" : `SIGKILL in ${exit.seconds_left.toFixed(1)} s`;
  return `${step}; asked by ${exit.asked_by}`;
}

function timeline(state) {
  const endOf = (task) => task.end_time_ms ?? state.time_ms;
  const end = Math.max(...state.timeline.map(endOf));
  const tasks = state.timeline.filter((task) => endOf(task) > end - TIMELINE_MS);
  if (!tasks.length) return [note("No task has run yet.")];
  const start = Math.max(end - TIMELINE_MS, Math.min(...tasks.map((task) => task.start_time_ms)));
  const percent = (ms) => `${(100 * ms) / Math.max(end - start, 0.001)}%`;
  const classes = new Map(state.actors.map((actor) => [actor.worker_id, actor.class_name]));
  const lanes = new Map();
  for (const task of tasks.sort((a, b) => a.worker_pid - b.worker_pid)) {
    if (!lanes.has(task.worker_id)) {
      const title = `${classes.get(task.worker_id) ?? "worker"} ${task.worker_pid}`;
      lanes.set(task.worker_id, el("div", "lane", el("span", "", title), el("div", "track")));
    }
    const from = Math.max(start, task.start_time_ms);
    const fitsName = (endOf(task) - from) / (end - start) > 0.006 * (task.name.length + 1);
    const bar = el("div", `bar ${tone(task.state)}`, fitsName ? task.name : "");
    bar.title = `${task.name}: ${task.state}, ${(endOf(task) - task.start_time_ms).toFixed(2)} ms`;
    Object.assign(bar.style, { left: percent(from - start), width: percent(endOf(task) - from) });
    lanes.get(task.worker_id).lastChild.append(bar);
  }
  const labels = [clock(start), `the latest ${tasks.length} tasks, over ${((end - start) / 1000).toFixed(2)} s`, clock(end)];
  return [...lanes.values(), el("div", "axis note", ...labels.map((text) => el("span", "", text)))];
}

function waiting(state) {
  const counts = new Map();
  for (const { resources, count } of state.nodes.flatMap((node) => node.waiting)) {
    const needs = amounts(resources) || "a worker";
    counts.set(needs, (counts.get(needs) ?? 0) + count);
  }
  for (const group of state.placement_groups.filter((group) => tone(group.state) === "wait")) {
    const needs = `a group of ${group.bundles.map((bundle) => amounts(bundle.unit_resources)).join(", ")}`;
    counts.set(needs, (counts.get(needs) ?? 0) + 1);
  }
  return table([...counts], 0, "Nothing waits for resources.", { Waiting: (row) => row[1], "Each needs": (row) => row[0] });
}

const PANELS = {
  alerts: (state) => state.unanswered.map((who) => el("p", "", `This page is partial, without ${who}`)),
  tiles: (state) => ["Nodes", "Workers", "Actors", "Tasks"].map((title) => {
    const counts = Object.entries(state.states[title.toLowerCase()]).sort();
    const badges = counts.map(([name, count]) => badge(name, `${count} ${TASK_LABELS[name] ?? name}`));
    return el("div", "tile", el("h2", "", title), ...(badges.length ? badges : [el("span", "note", "None")]));
  }),
  nodes: (state) => table(state.nodes, state.totals.nodes, "No nodes.", {
    Node: (node) => shortId(node.node_id),
    State: (node) => (node.is_draining ? badge("EXITING", "DRAINING") : badge(node.state)),
    Address: (node) => node.node_ip + (node.is_head_node ? " (head)" : ""),
    "Object store": storeGauge,
    "Resources in use": resourceGauges,
  }),
  timeline,
  workers: (state) => {
    const rows = state.workers.sort((a, b) => WORKER_ORDER.indexOf(a.state) - WORKER_ORDER.indexOf(b.state));
    return table(rows, state.totals.workers, "No workers.", {
      Pid: (worker) => worker.pid,
      State: (worker) => badge(worker.state),
      Node: (worker) => shortId(worker.node_id),
      Job: (worker) => shortId(worker.job_id),
      Actor: (worker) => worker.class_name,
      Holds: (worker) => amounts(worker.resources),
      "Owns tasks": (worker) => worker.in_flight_tasks ?? "?",
      Doing: doing,
    });
  },
  actors: (state) => table(state.actors, state.totals.actors, "No actors.", {
    Actor: (actor) => shortId(actor.actor_id),
    Class: (actor) => actor.class_name,
    Name: (actor) => actor.name,
    State: (actor) => badge(actor.state),
    Pid: (actor) => actor.pid,
    Restarts: (actor) => actor.num_restarts,
    "Cause of death": (actor) => lastLine(actor.death_cause?.message ?? ""),
  }),
  waiting,
  jobs: (state) => table(state.jobs, state.totals.jobs, "No jobs.", {
    Job: (job) => shortId(job.job_id),
    Status: (job) => badge(job.status),
    "Driver's pid": (job) => job.driver_pid,
  }),
  events: (state) => table(state.events, 0, "Nothing has happened yet.", {
    Time: (event) => clock(event.time_ms),
    Of: (event) => el("span", "", `${event.kind} `, shortId(event.id)),
    Became: (event) => badge(event.state),
    Pid: (event) => event.pid,
    Detail: (event) => lastLine(event.message),
  }),
};

function show(id, children) {
  const panel = document.getElementById(id);
  // A panel that has not changed is left alone, so that a selection in it lasts.
  const fresh = el("div", "", ...children);
  if (fresh.innerHTML !== panel.innerHTML) panel.replaceChildren(...fresh.childNodes);
}

async function refresh() {
  const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };
  try {
    const response = await fetch("api/state", { headers, signal: AbortSignal.timeout(20_000) });
    if (!response.ok) throw new Error(await response.text());
    const state = await response.json();
    for (const [id, draw] of Object.entries(PANELS)) show(id, draw(state));
    show("status", [`Live at ${clock(state.time_ms)}`]);
    document.body.className = "";
  } catch (error) {
    show("alerts", [el("p", "", `This page is out of date: ${error.message}`)]);
    show("status", ["Not connected"]);
    document.body.className = "stale";
  }
}

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
