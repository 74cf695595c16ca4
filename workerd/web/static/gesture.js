// One gesture is one action, on the thing that was pointed at.

const GESTURE = 500; // milliseconds, as systems allow for a double click
const REACH = 24; // pixels that a hand may move during one

let lastClick = null;
const tookOverAt = new Map(); // by action: when an update put its button in another's place

// Whatever the first click has put under the pointer, the second one is not meant for it.
function dropSecondClick(event) {
  const click = { at: performance.now(), x: event.clientX, y: event.clientY };
  const isSecond =
    lastClick &&
    click.at - lastClick.at < GESTURE &&
    Math.hypot(click.x - lastClick.x, click.y - lastClick.y) < REACH;
  lastClick = click;
  if (isSecond && event.target.closest("a, button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

// Enter clicks too, always at the same spot. Any other key, or any input, begins a new gesture.
function followKeys(event) {
  if (!["Enter", " "].includes(event.key)) lastClick = null;
  else if (event.repeat && event.target.closest("a, button")) event.preventDefault();
}

addEventListener("click", dropSecondClick, { capture: true });
addEventListener("keydown", followKeys, { capture: true });
addEventListener("input", () => (lastClick = null));

const buttons = () =>
  [...document.querySelectorAll("[data-action]")].map((button) => ({
    key: button.dataset.action,
    box: button.getBoundingClientRect(),
  }));

const overlap = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Run `redraw`, which nobody has asked for, and note the buttons that take another's place. */
export function watchButtons(redraw) {
  const before = buttons();
  redraw();
  tookOverAt.clear();
  for (const { key, box } of buttons()) {
    const tookOver = before.some((other) => other.key !== key && overlap(other.box, box));
    if (tookOver) tookOverAt.set(key, performance.now());
  }
}

/** Whether a click that comes now was aimed at the button that was there before. */
export const hasJustTakenOver = (key) => performance.now() - tookOverAt.get(key) < GESTURE;
