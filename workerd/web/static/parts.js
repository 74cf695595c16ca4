// The pieces that pages are made of.

import { path, withQuery } from "./api.js";
import { h } from "./dom.js";
import { absolute, count, NONE, relative } from "./format.js";
import { icon } from "./icons.js";

export const STATES = "scheduled waiting queued running succeeded failed cancelled expired".split(
  " ",
);
export const RETRIABLE = ["failed", "cancelled", "expired"];
export const UNENDED = ["scheduled", "waiting", "queued", "running"];

const TONES = {
  good: "succeeded ready open ok",
  bad: "failed crash timeout down broken lost unwell",
  live: "running busy",
  wary: "paused full limited interrupted stopping starting expired silent refused",
  calm: "queued scheduled waiting",
};

export const toneOf = (word) =>
  Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(word)) ?? "plain";

/** The address as it is now, which may be ahead of the page on show. */
export function address() {
  const [, segments, query] = location.hash.match(/^#?\/*([^?]*)(.*)/);
  return { path: segments.split("/"), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const badge = (word) => h(`span.badge.${toneOf(word)}`, word);
export const jobsUrl = (filter) => withQuery("#/jobs", filter);
export const jobUrl = (id) => path`#/jobs/${id}`;
export const jobLink = (id) => h("a.id", { href: jobUrl(id), title: id }, id);
export const quiet = (...text) => h("span.quiet", text);

/** The daemon keeps only the first 20 of some lists, and does not count the rest. */
export const maybeMore = (list) => list.length >= 20 && quiet(", and maybe more");

export const processList = (processes) => [
  processes.map(({ name, pid }, index) => [index > 0 && ", ", name, quiet(` (${pid})`)]),
  maybeMore(processes),
];

export const countLink = (value, filter) =>
  value ? h("a", { href: jobsUrl(filter) }, count(value)) : quiet("0");

export const time = (stamp) =>
  stamp ? h("time", { datetime: stamp, title: absolute(stamp) }, relative(stamp)) : quiet(NONE);

export const meter = (value, most, label) =>
  h("progress", { value, max: most, "aria-label": label });

export const heading = (title, note, ...actions) =>
  h(
    "header.heading",
    h("div", h("h1", title), note && h("p.quiet", note)),
    h("div.actions", actions),
  );

export const card = (title, aside, ...content) =>
  h("section.card", { "data-key": title }, h("header", h("h2", title), aside), content);

export const empty = (name, title, note) =>
  h("div.empty", icon(name), h("strong", title), note && h("p.quiet", note));

export const banner = (tone, ...text) => h(`p.banner.${tone}`, text);

/** Those of `entries` that have a value, under their names. */
export const facts = (entries) =>
  h(
    "dl.card.facts",
    Object.entries(entries).map(
      ([name, value]) => value && h("div", h("dt", name), h("dd", value)),
    ),
  );

export const textField = (label, placeholder, value) =>
  h("input", {
    name: "text",
    type: "search",
    maxlength: 500,
    "aria-label": label,
    placeholder,
    value,
  });

/** The search field of a page that lists things by name. */
export function nameFilter(page, placeholder, text) {
  function apply(event) {
    event.preventDefault();
    location.hash = withQuery(`#/${page}`, {
      text: event.currentTarget.elements.text.value.trim(),
    });
  }
  const field = textField("Name", placeholder, text);
  return h("form.filters", { onsubmit: apply, onchange: apply }, field);
}

// Updates leave fields as they were typed, so a change of address has to reset them.
addEventListener("hashchange", () => {
  const { query } = address();
  for (const field of document.querySelector(".filters")?.elements ?? []) {
    field.value = query[field.name] ?? "";
  }
});

/** `columns` maps each heading to a function of the row; `Name.class` also styles the column. */
export function table(rows, keyOf, columns) {
  const specs = Object.entries(columns).map(([spec, cell]) => {
    const [label, ...classes] = spec.split(".");
    return { label, cell, class: classes.join(" ") || null };
  });
  const head = specs.map((each) => h("th", { class: each.class }, h("span", each.label)));
  function cellOf(row, { label, cell, class: classes }) {
    const made = h("td", { class: classes, "data-label": label }, cell(row));
    if (made.matches(".name")) made.title = made.textContent; // a long one is cut short
    return made;
  }
  const body = rows.map((row) =>
    h(
      "tr",
      { "data-key": keyOf(row) },
      specs.map((each) => cellOf(row, each)),
    ),
  );
  return h(
    "div.table",
    h("table", h("thead", h("tr", head)), h("tbody", { "data-rows": true }, body)),
  );
}
