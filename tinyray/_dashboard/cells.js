// How single values and tables look.

const TONES = {
  good: ["ALIVE", "FINISHED", "CREATED"],
  work: ["BUSY", "RUNNING", "SUBMITTED_TO_WORKER"],
  wait: ["STARTING", "BLOCKED", "EXITING", "STOPPING", "RESTARTING", "RESCHEDULING", "DEPENDENCIES_UNREADY", "RETRIED"],
  bad: ["DEAD", "FAILED"],
};
const STATE_LABELS = {
  PENDING_ARGS_AVAIL: "AWAITING ARGUMENTS",
  PENDING_NODE_ASSIGNMENT: "AWAITING A WORKER",
  SUBMITTED_TO_WORKER: "SENT",
};
const LONGEST_NAME = 80;

function tone(state) {
  return state.startsWith("PENDING") ? "wait" : Object.keys(TONES).find((key) => TONES[key].includes(state)) ?? "";
}

const label = (state) => STATE_LABELS[state] ?? state;
const badge = (state, text = label(state)) => el("span", `state ${tone(state)}`, text);
const note = (...text) => el("p", "note", ...text);
const clip = (text) => (text.length > LONGEST_NAME ? `${text.slice(0, LONGEST_NAME)}…` : text);
// A sentence keeps its sense if only its long words are cut.
const clipWords = (text) => text.replace(new RegExp(`\\S{${LONGEST_NAME + 1},}`, "g"), clip);
const name = (text) => (text ? el("span", { class: "name", title: text }, clip(text)) : null);
const prose = (text) => (text ? el("span", { class: "prose", title: text }, clipWords(text)) : null);
const link = (kind, id, ...text) => (id ? el("a", { href: `#/${kind}s/${id}` }, ...text) : null);
// The ids of one owner's tasks differ only at their end.
const shortId = (id) => el("span", { class: "id", title: id }, id.length > 32 ? `${id.slice(0, 4)}…${id.slice(-6)}` : id.slice(0, 10));
const clock = (ms) => (ms ? new Date(ms).toLocaleTimeString([], { hourCycle: "h23" }) : null);
const count = (n) => n.toLocaleString("en");
const number = (value) => String(+value.toFixed(4));
const bytes = (n) => (n < 2 ** 30 ? `${(n / 2 ** 20).toFixed(1)} MiB` : `${(n / 2 ** 30).toFixed(1)} GiB`);
const amount = (resource, value) => (resource.endsWith("memory") ? bytes(value) : number(value));
const amounts = (all) => Object.entries(all ?? {}).map(([resource, value]) => `${amount(resource, value)} ${resource}`).join(" + ");
const duration = (ms) => (ms < 1000 ? `${ms.toFixed(ms < 10 ? 2 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`);
const ifKnown = (value, format) => (value === null || value === undefined ? null : format(value));

function gauge(text, used, total) {
  const fill = el("div", { style: { width: `${Math.min(100, (100 * used) / total)}%` } });
  return el("div", "gauge", text, el("div", "", fill));
}

function sortLink(title, field) {
  const sort = route().query.get("sort");
  const direction = { [field]: "ascending", [`-${field}`]: "descending" }[sort] ?? null;
  const href = withQuery({ sort: direction === "ascending" ? `-${field}` : field, page: "" });
  return el("th", { scope: "col", "aria-sort": direction, class: "sorts" }, el("a", { href }, title));
}

// A column is a function of the row, or [the field to sort by, that function].
function table(rows, columns, { empty, key = () => null, isSortable = false }) {
  if (!rows.length) return note(empty);
  const entries = Object.entries(columns).map(([title, column]) => [title, ...(column.length === 2 ? column : [null, column])]);
  const head = entries.map(([title, field]) => (isSortable && field ? sortLink(title, field) : el("th", { scope: "col" }, title)));
  const cells = (row) => entries.map(([title, , cell]) => el("td", { "data-label": title }, cell(row) ?? null));
  const body = rows.map((row) => el("tr", { "data-key": key(row) }, cells(row)));
  return el("div", "scrolls", el("table", "", el("thead", "", el("tr", "", head)), el("tbody", "", body)));
}

function section(id, title, ...content) {
  return el("section", { id, "aria-label": title }, el("h2", "", title), ...content);
}

function copyable(id, title, text, className = "") {
  const button = el("button", { type: "button", class: "copy", "aria-label": `Copy: ${title}` }, "Copy");
  return section(id, title, button, el("pre", { class: className, tabindex: 0 }, text));
}

// As a terminal would leave it: without colour codes, and with each line as it was last redrawn.
function asDrawn(text) {
  const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n");
  return lines.map((line) => line.slice(line.lastIndexOf("\r") + 1)).join("\n");
}
