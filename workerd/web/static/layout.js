// What style sheets cannot do: fit tables to their content, and keep the reader's place.

const NARROW = 600; // pixels

/** Rows become cards if their table is too wide. They stay so, or updates could flip them. */
export function fitTables() {
  for (const table of document.querySelectorAll(".table")) {
    const { clientWidth, scrollWidth } = table;
    if (clientWidth < NARROW || scrollWidth > clientWidth) table.dataset.stacked = "";
  }
}

let width = innerWidth;
addEventListener("resize", () => {
  if (innerWidth === width) return; // a phone's address bar comes and goes
  width = innerWidth;
  for (const table of document.querySelectorAll(".table")) delete table.dataset.stacked;
  fitTables();
  showCurrentPage();
});

function showCurrentPage() {
  const link = document.querySelector("[aria-current=page]");
  link?.parentElement.scrollTo(link.offsetLeft - (innerWidth - link.offsetWidth) / 2, 0);
}

// The browser would restore the place before the page has its content.
history.scrollRestoration = "manual";
const places = new Map(); // by entry of the history
let entry;

/** `redraw` shows another address: from its top, or after Back, from where it was left. */
export function changePlace(redraw) {
  const isFirst = entry === undefined;
  places.set(entry, scrollY);
  redraw();
  if (!history.state) history.replaceState(Math.random(), "");
  entry = history.state;
  scrollTo(0, places.get(entry) ?? 0);
  showCurrentPage();
  if (!isFirst && !document.activeElement.closest(".filters, .tabs")) {
    document.querySelector("main").focus({ preventScroll: true });
  }
}
