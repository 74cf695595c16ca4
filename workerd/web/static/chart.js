// A line chart over time. Pointing at it, or the arrow keys, put a moment's values in the legend.

import { h, patch, svg } from "./dom.js";
import { duration } from "./format.js";

const WIDTH = 600;
const HEIGHT = 160;
const pointed = new Map(); // by title: the time of the point that is singled out

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value * 0.999);
}

/** The stretches of `points` that have a value, as [x, y] pairs. */
function stretches(points, key, x, y) {
  const found = [[]];
  for (const point of points) {
    if (point[key] === null) found.push([]);
    else found.at(-1).push([x(point), y(point[key])]);
  }
  return found.filter((pairs) => pairs.length);
}

function draw({ key, tone }, points, x, y) {
  const runs = stretches(points, key, x, y);
  const line = runs.map((run) => `M${run.join("L")}h0`).join("");
  const area = runs.map((run) => `M${run[0][0]},${HEIGHT}L${run.join("L")}V${HEIGHT}z`).join("");
  return svg(`g.${tone}`, svg("path.area", { d: area }), svg("path.line", { d: line }));
}

/** Each of `series` is `{key, label, tone}`; `least` is the lowest top that the axis may have. */
export function chart(options) {
  const { title, points, span, series, format, least } = options;
  const end = points.at(-1)?.at ?? 0;
  const top = roundUp(Math.max(least, ...points.flatMap((p) => series.map(({ key }) => p[key]))));
  const x = (point) => Math.max(WIDTH * (1 - (end - point.at) / span), 0).toFixed(1);
  const y = (value) => (HEIGHT * (1 - value / top)).toFixed(1);
  const chosen = points.find((point) => point.at === pointed.get(title));
  const shown = chosen ?? points.at(-1);

  function single(event, point) {
    pointed.set(title, point?.at);
    patch(event.currentTarget.closest("figure"), chart(options));
  }
  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const at = end - span * (1 - (event.clientX - box.left) / box.width);
    single(event, points.toSorted((a, b) => Math.abs(a.at - at) - Math.abs(b.at - at))[0]);
  }
  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) single(event, points[points.indexOf(shown) + step] ?? shown);
  }

  const legend = series.map(({ key, label, tone }) =>
    h(`li.${tone}`, label, h("strong", format(shown?.[key] ?? null))),
  );
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      tabindex: 0,
      "aria-label": `${title} over the last ${duration(span)}`,
      onpointermove,
      onkeydown,
      onpointerleave: single,
      onblur: single,
    },
    svg("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((at) => `M0 ${at}H${WIDTH}`).join("") }),
    series.map((each) => draw(each, points, x, y)),
    chosen && svg("path.cursor", { d: `M${x(chosen)} 0V${HEIGHT}` }),
  );
  const moment = chosen && new Date(chosen.at * 1000).toLocaleTimeString();
  return h(
    "figure.card.chart",
    h("figcaption", h("h2", title), h("ul.legend", legend)),
    h(
      "div.plot",
      h(
        "div.y",
        [top, top / 2, 0].map((value) => h("span", format(value))),
      ),
      plot,
      h("div.x", h("span", `${duration(span)} ago`), h("strong", moment), h("span", "now")),
    ),
  );
}
