// Build elements, and update the page in place. Text only ever becomes text nodes.

/** `h("a.quiet", {href}, "text")`. Handlers are properties, such as `onclick`. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

// These two would show the text after them backwards, so they are spelled out as in JSON.
const spelledOut = (text) =>
  text.replace(/[\u202d\u202e]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

function fill(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.handlers = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = element.handlers[name] = value;
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  for (const child of rest.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (isShown(child) && child !== "") element.append(spelledOut(String(child)));
  }
  return element;
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

const OF_THE_VIEW = ["open", "data-stacked"]; // attributes that no update knows of

/** Make `shown` like `fresh`, keeping focus, selection, scrolling and what has been typed. */
export function patch(shown, fresh) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (fresh.data.startsWith(shown.data)) shown.appendData(fresh.data.slice(shown.data.length));
    else shown.data = fresh.data;
    return;
  }
  if (fresh.matches("[data-slot]")) return; // it is filled apart
  if (shown.matches(".holding .moving") && fresh.matches(".moving")) {
    return patchChildren(shown, [...fresh.childNodes]); // its attributes speak of the held rows
  }
  for (const name of shown.getAttributeNames()) {
    if (!OF_THE_VIEW.includes(name) && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  for (const name in { ...shown.handlers, ...fresh.handlers }) shown[name] = fresh.handlers?.[name];
  shown.handlers = fresh.handlers;
  if (shown.matches("[data-follow]")) patchLog(shown, fresh);
  else if (shown.matches(".holding .moving [data-rows]")) patchHeldRows(shown, fresh);
  else patchChildren(shown, [...fresh.childNodes]);
}

/** It follows its end. While somebody reads elsewhere in it, no line may move. */
function patchLog(shown, fresh) {
  const isAtEnd = shown.scrollHeight - shown.scrollTop - shown.clientHeight < 24;
  const selection = getSelection();
  const isRead = !isAtEnd || (!selection.isCollapsed && shown.contains(selection.anchorNode));
  if (isRead && !fresh.textContent.startsWith(shown.textContent)) {
    shown.classList.add("behind");
    return;
  }
  patchChildren(shown, [...fresh.childNodes]);
  if (!isRead) shown.scrollTop = shown.scrollHeight;
}

/** Rows that are being aimed at keep their places: none comes, and none goes. */
function patchHeldRows(shown, fresh) {
  const latest = new Map([...fresh.children].map((row) => [identity(row), row]));
  for (const row of shown.children) {
    if (latest.has(identity(row))) patch(row, latest.get(identity(row)));
    else row.classList.add("gone");
  }
}

export function patchChildren(parent, children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const pairs = children.map((fresh) => [spare.get(identity(fresh))?.shift(), fresh]);
  for (const stale of [...spare.values()].flat()) stale.remove();
  let place = parent.firstChild;
  for (const [shown, fresh] of pairs) {
    if (shown) patch(shown, fresh);
    if (shown && shown === place) place = place.nextSibling;
    else parent.insertBefore(shown ?? fresh, place);
    if (shown) continue;
    for (const log of fresh.querySelectorAll?.("[data-follow]") ?? []) {
      log.scrollTop = log.scrollHeight;
    }
  }
}
