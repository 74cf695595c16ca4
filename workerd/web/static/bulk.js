// "Retry all" and "Cancel all". They act on the very jobs that their question has counted.

import { action } from "./actions.js";
import { get, post } from "./api.js";
import { count, oneLine, plural } from "./format.js";

const MOST_AT_ONCE = 20_000;
const TIME_TO_COUNT = 600_000;
const RETRY = { op: "retry", verb: "Retry", done: "Retried", state: "failed" };
const CANCEL = { op: "cancel", verb: "Cancel", done: "Cancelled", state: "unfinished" };
const TERMS = { parent: "the parent", since: "a creation since", text: "the text" };

export const partlySearched = (jobs) =>
  `Only the first million characters of the arguments were searched in ${plural(jobs, "job")}.`;

function describe({ state, failure, ...others }, error) {
  const terms = Object.entries(others)
    .filter(([, value]) => value)
    .map(([name, value]) => `${TERMS[name] ?? `the ${name}`} “${value}”`);
  if (failure) terms.push(error ? `errors like “${oneLine(error)}”` : "the chosen error");
  return terms.length ? ` with ${terms.join(" and ")}` : "";
}

function consequences({ done }, { children, dependents, partly_searched }) {
  const some = children === 1 ? "1 child" : `${count(children)} children`;
  return [
    children > 0 && `${some} of theirs will be ${done.toLowerCase()} too.`,
    dependents > 0 && `${plural(dependents, "job")} waiting for them will not run.`,
    partly_searched > 0 && partlySearched(partly_searched),
  ].filter(Boolean);
}

async function preview(kind, { filter, asOf, error }) {
  const found = await get(`${kind.op}/preview`, { ...filter, as_of: asOf }, TIME_TO_COUNT);
  const noun = `${filter.state || kind.state} job`;
  const terms = describe(filter, error);
  if (!found.jobs.length) return { text: `There is no ${noun}${terms} to ${kind.op}.` };
  const text = `${kind.verb} ${plural(found.jobs.length, noun)}${terms}?`;
  return { text, notes: consequences(kind, found), found };
}

async function confirm(kind, { jobs, state }) {
  let done = 0;
  const report = () => `${kind.done} ${plural(done, "job")}.`;
  for (let start = 0; start < jobs.length; start += MOST_AT_ONCE) {
    const body = JSON.stringify({ jobs: jobs.slice(start, start + MOST_AT_ONCE), state });
    try {
      done += (await post(`${kind.op}/confirm`, {}, body)).done;
    } catch (problem) {
      throw done ? new Error(`${report()} Then: ${problem.message}`) : problem;
    }
  }
  if (done === jobs.length) return report();
  return `${report()} ${count(jobs.length - done)} had moved on, or did not allow it.`;
}

/** `choose` gives `{filter, asOf, error}` at the click. `options` are those of `action`. */
const bulkAction = (kind) => (context, choose, options) => {
  const question = async () => preview(kind, choose());
  const button = { label: `${kind.verb} all`, symbol: kind.op, question, ...options };
  return action(context, button, (found) => confirm(kind, found));
};

export const retryAll = bulkAction(RETRY);
export const cancelAll = bulkAction(CANCEL);
