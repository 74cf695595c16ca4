// Numbers, durations and times, as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const NONE = "–";
export const count = (value) =>
  value === null || value === undefined ? NONE : whole.format(value);
export const compact = (value) => short.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** What a program printed: without colours, and with each state of a progress bar on a line. */
export const printed = (text) => text.replace(/\x1b\[[\d;?]*[a-z]/gi, "").replace(/\r+\n?/g, "\n");
export const oneLine = (text) =>
  printed(text)
    .trim()
    .split(/\s*\n\s*/)
    .join(" | ");

export function duration(seconds) {
  if (seconds === null || seconds === undefined) return NONE;
  if (seconds === 0) return "0";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3))} ms`;
  if (seconds < 59.5) return `${Number(seconds.toPrecision(2))} s`;
  const total = Math.round(seconds);
  const parts = [
    [Math.floor(total / 86400), "d"],
    [Math.floor(total / 3600) % 24, "h"],
    [Math.floor(total / 60) % 60, "min"],
    [total % 60, "s"],
  ];
  const first = parts.findIndex(([value]) => value);
  return parts
    .slice(first, first + 2)
    .filter(([value]) => value)
    .flat()
    .join(" ");
}

const UNITS = Object.entries({ s: 1, min: 60, h: 3600, d: 86400 });

/** In the shortest unit that has a whole number of starts, as a catalog would say it. */
export function rateLimit(perSecond) {
  for (const [unit, seconds] of UNITS) {
    const starts = Number((perSecond * seconds).toFixed(6));
    if (starts >= 1 && Number.isInteger(starts)) return `${count(starts)}/${unit}`;
  }
  return perSecond > 1 ? `${compact(perSecond)}/s` : `1 per ${duration(1 / perSecond)}`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${["B", "KB", "MB", "GB"][power]}`;
}

let clockOffset = 0;

/** The daemon's time in milliseconds. The browser's own clock may be wrong. */
export const now = () => Date.now() + clockOffset;

export function setClock(seconds) {
  clockOffset = seconds * 1000 - Date.now();
}

export const timeOfDay = (moment) =>
  new Date(moment).toLocaleString(undefined, {
    dateStyle: now() - moment > 43_200_000 ? "medium" : undefined,
    timeStyle: "medium",
  });

export function relative(stamp) {
  const seconds = Math.round((Date.parse(stamp) - now()) / 1000);
  if (!seconds) return "now";
  const span = Math.abs(seconds);
  const words = duration(span < 60 ? span : span - (span % 60));
  return seconds > 0 ? `in ${words}` : `${words} ago`;
}

export const absolute = (stamp) =>
  new Date(stamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

/** How long a job or an attempt ran, or has run so far. */
export function runTime({ started_at, finished_at, state, outcome }) {
  const end = finished_at ? micros(finished_at) : now() * 1000;
  if (!started_at || !(finished_at || (state ?? outcome) === "running")) return NONE;
  return duration(Math.max(end - micros(started_at), 0) / 1e6);
}

const micros = (stamp) => Date.parse(`${stamp.slice(0, 19)}Z`) * 1000 + Number(stamp.slice(20, 26));
