// Keeps the page in step with its URL and with the cluster.

const REFRESH_MS = 1000;
const SILENCE_MS = 2500; // with the pause between two questions, a freeze shows within 4 s
const SURVEY_PATIENCE_MS = 30_000;
const TYPING_MS = 150;

const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const alerts = { connection: null, page: [] };
let shownPath = null;
let loading = new AbortController();

class Refusal extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

async function ask(path, signal) {
  const response = await fetch(`api/${path}`, { headers, signal });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
}

function showAlerts() {
  const texts = alerts.connection ? [`This page is out of date: ${alerts.connection}`] : alerts.page;
  show("alerts", texts.map((text) => el("p", "", text)));
  document.body.className = alerts.connection ? "stale" : "";
}

function showPage(path, children) {
  const main = document.getElementById("main");
  const isNew = path !== shownPath;
  if (isNew) main.replaceChildren();
  show("main", children);
  document.title = path ? `${main.querySelector("h1").textContent} - tinyray` : "tinyray";
  if (isNew && shownPath !== null) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPath = path;
}

async function refresh() {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const { path, kind, id, query } = route();
  const pages = ["", ...Object.keys(COLUMNS)];
  show("nav", pages.map((page) => el("a", { href: `#/${page}`, "aria-current": page === kind && "page" }, capital(page || "overview"))));
  try {
    if (!pages.includes(kind)) throw new Refusal(404, "There is no such page.");
    const address = !kind ? "state" : id ? `${kind}/${encodeURIComponent(id)}` : `${kind}?${query}`;
    const answer = await ask(address, AbortSignal.any([signal, AbortSignal.timeout(SURVEY_PATIENCE_MS)]));
    const [first, ...others] = answer.unanswered;
    alerts.page = first ? [`This page is partial, without ${first}${others.length ? `, and ${others.length} more` : ""}`] : [];
    showPage(path, !kind ? overview(answer) : id ? details(kind, answer) : listing(kind, answer));
  } catch (error) {
    if (signal.aborted) return;
    const isFinal = error.status === 404 || error.status === 400;
    alerts.page = isFinal && path !== shownPath ? [] : [`This page is out of date: ${error.message}`];
    if (path !== shownPath) showPage(path, [el("h1", "", isFinal ? "Not found" : "Not loaded"), note(clipWords(error.message))]);
    if (isFinal && document.querySelector("main > .note")) alerts.page = [];
  }
  showAlerts();
}

// The survey behind a page may take seconds, so a quicker question tells whether the cluster is there.
async function watchConnection() {
  let answeredAt = Date.now();
  for (;; await sleep(REFRESH_MS)) {
    const silence = `no answer since ${clock(answeredAt)}.`;
    try {
      const { head } = await ask("alive", AbortSignal.timeout(SILENCE_MS));
      alerts.connection = { alive: null, gone: "the cluster has ended.", silent: silence }[head];
    } catch (error) {
      const isSilent = error.name === "TimeoutError";
      alerts.connection = isSilent ? silence : error.status ? error.message : "the cluster has ended, or its dashboard has.";
    }
    if (!alerts.connection) answeredAt = Date.now();
    show("status", [alerts.connection ? "Not connected" : `Live at ${clock(answeredAt)}`]);
    showAlerts();
  }
}

let typing;
let refreshing;
const refreshNow = () => (refreshing = refresh());
addEventListener("hashchange", refreshNow);
addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => target.isConnected && location.replace(withQuery({ q: target.value, page: "" })), TYPING_MS);
});
addEventListener("click", async ({ target }) => {
  if (!target.matches("button.copy")) return;
  const text = target.parentNode.querySelector("pre");
  getSelection().selectAllChildren(text); // which shows what was copied, and is all there is without a clipboard
  await navigator.clipboard?.writeText(text.textContent);
});

watchConnection();
for (await refreshNow(); ; await refreshing) {
  const last = refreshing;
  await sleep(REFRESH_MS);
  if (last === refreshing && !document.hidden && !alerts.connection) refreshNow();
}
