// A lane for each worker, with a track for each call that overlaps another.

const SPANS = { 5: "5 s", 60: "1 min", 600: "10 min", Infinity: "all" };
const DEFAULT_SPAN = "60";
const OVERLAP_MS = 0.05; // a call's start and its length come from two clocks
const TRACK_PIXELS = 18;
const LANE_PIXELS = 144; // more tracks than fit in this become thinner

function timeline(state) {
  const span = route().query.get("span") in SPANS ? route().query.get("span") : DEFAULT_SPAN;
  const endOf = (task) => task.end_time_ms ?? state.time_ms;
  const end = Math.max(...state.timeline.map(endOf));
  const tasks = state.timeline.filter((task) => endOf(task) > end - 1000 * span);
  if (!tasks.length) return [note("No task has run yet.")];
  tasks.sort((a, b) => a.worker_pid - b.worker_pid || a.start_time_ms - b.start_time_ms);
  const start = Math.max(end - 1000 * span, Math.min(...tasks.map((task) => task.start_time_ms)));
  const share = (ms) => ms / Math.max(end - start, 0.001);

  function bar(task, index, height) {
    const from = Math.max(start, task.start_time_ms);
    const width = share(endOf(task) - from);
    const length = `${task.is_silent ? "at least " : ""}${duration(endOf(task) - task.start_time_ms)}`;
    const remark = task.is_silent ? ". Its worker does not answer, and may hold its GIL" : "";
    const attributes = {
      class: `bar ${tone(task.state)}${index % 2 ? " odd" : ""}${task.is_silent ? " silent" : ""}`,
      href: `#/tasks/${task.task_id}`,
      tabindex: -1, // the table of tasks has the same links
      title: `${clip(task.name)}: ${task.state}, ${length}${remark}`,
      style: { left: `min(${100 * share(from - start)}%, 100% - 3px)`, width: `${100 * width}%` },
    };
    return el("a", attributes, width > 0.03 && height === TRACK_PIXELS && el("span", "", clip(task.name)));
  }

  const lanes = new Map();
  for (const task of tasks) {
    if (!lanes.has(task.worker_id)) lanes.set(task.worker_id, []);
    const tracks = lanes.get(task.worker_id);
    const free = tracks.find((track) => endOf(track.at(-1)) <= task.start_time_ms + OVERLAP_MS);
    free ? free.push(task) : tracks.push([task]);
  }
  const drawn = [...lanes].map(([id, tracks]) => {
    const height = Math.max(2, Math.min(TRACK_PIXELS, Math.floor(LANE_PIXELS / tracks.length)));
    const title = link("worker", id, `${tracks[0][0].worker_pid} ${clip(tracks[0][0].class_name ?? "worker")}`);
    const rows = tracks.map((track) => el("div", { class: "track", style: { height: `${height}px` } }, track.map((task, index) => bar(task, index, height))));
    return el("div", { class: "lane", "data-key": id }, title, el("div", "", rows));
  });
  const choices = Object.entries(SPANS).map(([seconds, text]) => el("a", { href: withQuery({ span: seconds }), "aria-current": seconds === span }, text));
  const labels = [clock(start), `${count(tasks.length)} calls in ${duration(end - start)}`, clock(end)];
  return [
    el("nav", { class: "choices", "aria-label": "Time span" }, choices),
    el("div", "lanes", drawn),
    el("div", "axis note", labels.map((text) => el("span", "", text))),
  ];
}
