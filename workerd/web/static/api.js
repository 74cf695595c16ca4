// The API, and the token that opens it. There is no cookie, so no other site can act for the user.

const KEY = `workerd token ${location.pathname}`;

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

/** A tag for paths, as in path`jobs/${id}`: each value stays one segment. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(base, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `${base}?${new URLSearchParams(given)}` : base;
}

// A JavaScript number would round a 64-bit id in a job's arguments.
function keepDigits(_, value, context) {
  const rounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return rounded && context ? JSON.rawJSON(context.source) : value;
}

async function request(method, url, bearer = token.get()) {
  let response, text;
  try {
    response = await fetch(url, { method, headers: { Authorization: `Bearer ${bearer}` } });
    text = await response.text();
  } catch {
    throw new Problem(0, "workerd cannot be reached.");
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const body = isJson ? JSON.parse(text, keepDigits) : text;
  if (response.ok) return body;
  throw new Problem(response.status, body.detail ?? `The server answered ${response.status}.`);
}

export const get = (base, query) => request("GET", withQuery(base, query));
export const post = (base, query) => request("POST", withQuery(base, query));
export const accessOf = (bearer) => request("GET", "access", bearer);
