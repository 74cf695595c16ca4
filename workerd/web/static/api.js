// The API, and the token that opens it. There is no cookie, so no other site can act for the user.

const KEY = `workerd token ${location.pathname}`;
const PATIENCE = 4000;
const MOST_PATIENCE = 16_000;
const TIME_TO_ACT = 60_000;
const DOT_SEGMENT = /\/\.\.?(\/|$)/; // the browser would resolve it, and ask for something else

export const token = {
  get: () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY),
  keep: (value, lasting) => (lasting ? localStorage : sessionStorage).setItem(KEY, value),
  forget: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(KEY)),
};

export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

class Silence extends Problem {}

/** A tag for paths, as in path`jobs/${id}`: each value stays one segment. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** The API's path of a job. It takes a ~ before the ids that the browser would resolve. */
export const jobPath = (id) => (id === "." || id === ".." ? `jobs/~${id}` : path`jobs/${id}`);

export function withQuery(base, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `${base}?${new URLSearchParams(given)}` : base;
}

// A JavaScript number would round a 64-bit id that a job has reported.
function keepDigits(_, value, context) {
  const rounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return rounded && context ? JSON.rawJSON(context.source) : value;
}

/** Gives up once nothing has come for `patience` milliseconds, however long the answer is. */
async function exchange(url, options, patience) {
  const silence = new AbortController();
  let timer;
  function restartTimer() {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), patience);
  }
  let text = "";
  function write(chunk) {
    text += chunk;
    restartTimer();
  }
  try {
    restartTimer();
    const response = await fetch(url, { ...options, signal: silence.signal });
    await response.body.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write }));
    return { response, text };
  } catch {
    if (silence.signal.aborted) throw new Silence(0, "workerd does not answer.");
    throw new Problem(0, "workerd cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

async function request(url, { bearer = token.get(), patience, ...options }) {
  if (DOT_SEGMENT.test(url.split("?")[0])) {
    throw new Problem(404, "A browser cannot ask for “.” or “..”; use the workerd command.");
  }
  const headers = { Authorization: `Bearer ${bearer}` };
  const { response, text } = await exchange(url, { ...options, headers }, patience);
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const body = isJson ? JSON.parse(text, keepDigits) : text;
  if (response.ok) return body;
  throw new Problem(response.status, body.detail ?? `The server answered ${response.status}.`);
}

// A path that timed out gets more patience the next time, so that a slow one gets through.
const slowPaths = new Map();

export async function get(base, query, patience = slowPaths.get(base) ?? PATIENCE) {
  try {
    const body = await request(withQuery(base, query), { patience });
    slowPaths.delete(base);
    return body;
  } catch (problem) {
    if (problem instanceof Silence) slowPaths.set(base, Math.min(2 * patience, MOST_PATIENCE));
    throw problem;
  }
}

export async function post(base, query, body) {
  try {
    return await request(withQuery(base, query), { method: "POST", body, patience: TIME_TO_ACT });
  } catch (problem) {
    if (problem.status === 0)
      problem.message += " Look whether this was done before you repeat it.";
    throw problem;
  }
}

export const accessOf = (bearer) => request("access", { bearer, patience: MOST_PATIENCE });
