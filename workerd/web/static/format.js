// Numbers, durations and times, as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const NONE = "–";
export const count = (value) => whole.format(value ?? 0);
export const compact = (value) => short.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capital = (word) => word[0].toUpperCase() + word.slice(1);

export const uncoloured = (text) => text.replace(/\x1b\[[\d;]*m/g, "");
export const oneLine = (text) => uncoloured(text).trim().split(/\s*\n\s*/).join(" | ");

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

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${["B", "KB", "MB", "GB"][power]}`;
}

export function relative(stamp) {
  const seconds = Math.round((Date.parse(stamp) - Date.now()) / 1000);
  if (!seconds) return "now";
  const span = Math.abs(seconds);
  const words = duration(span < 60 ? span : span - (span % 60));
  return seconds > 0 ? `in ${words}` : `${words} ago`;
}

export const absolute = (stamp) =>
  new Date(stamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** How long a job or an attempt ran, or has run so far. */
export function runTime({ started_at, finished_at, state, outcome }) {
  const end = finished_at ? micros(finished_at) : Date.now() * 1000;
  if (!started_at || !(finished_at || (state ?? outcome) === "running")) return NONE;
  return duration(Math.max(end - micros(started_at), 0) / 1e6);
}

const micros = (stamp) => Date.parse(`${stamp.slice(0, 19)}Z`) * 1000 + Number(stamp.slice(20, 26));
