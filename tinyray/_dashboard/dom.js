// Users name tasks, actors and resources, so all text enters the page as text nodes.

// `attributes` is a class name, or an object in which null and false leave an attribute out.
function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  const { style, ...plain } = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(plain)) {
    if (value !== null && value !== false) element.setAttribute(name, value);
  }
  Object.assign(element.style, style);
  element.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}

// Changes only what differs, so that the focus, a selection and scroll positions outlast a refresh.
function patchChildren(parent, fresh) {
  const keyOf = (node) => node.dataset?.key ?? node.id;
  const wanted = new Set(fresh.map(keyOf));
  const keyed = new Map();
  for (const node of [...parent.childNodes].filter(keyOf)) {
    if (wanted.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  fresh.forEach((node, index) => {
    const here = parent.childNodes[index];
    const old = keyOf(node) ? keyed.get(keyOf(node)) : here && !keyOf(here) && here;
    keyed.delete(keyOf(node));
    const isKept = old && old.nodeName === node.nodeName;
    if (isKept) patch(old, node);
    if (!isKept || old !== here) parent.insertBefore(isKept ? old : node, here ?? null);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.data !== old.data) old.appendData(fresh.data.slice(old.length));
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText; // the page's policy forbids the attribute
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.nodeName === "INPUT" && old !== document.activeElement) old.value = fresh.value;
  patchChildren(old, [...fresh.childNodes]);
}

function show(id, children) {
  const focused = document.activeElement;
  const logs = [...document.querySelectorAll("pre.log")];
  const scrolledBack = logs.filter((log) => log.scrollTop + log.clientHeight < log.scrollHeight - 4);
  patchChildren(document.getElementById(id), [...el("div", "", children).childNodes]);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  for (const log of document.querySelectorAll("pre.log")) {
    if (!scrolledBack.includes(log)) log.scrollTop = log.scrollHeight;
  }
}

// The part of the URL after "#", as in "#/tasks?q=load" or "#/actors/ID".
function route() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [kind, id] = path.split("/");
  return { path, kind, id, query: new URLSearchParams(query.join("?")) };
}

// This page's URL with other parameters. An empty one is left out.
function withQuery(changes) {
  const { path, query } = route();
  for (const [name, value] of Object.entries(changes)) value ? query.set(name, value) : query.delete(name);
  return `#/${path}${String(query) && "?"}${query}`;
}
