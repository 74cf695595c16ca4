import { action } from "../actions.js";
import { get, post, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, oneLine, plural } from "../format.js";
import { empty, heading, jobsUrl, jobUrl, meter, table, time } from "../parts.js";

const USUAL = 10000; // failed jobs that are counted unless all are asked for
const MOST_GROUPS = 100;

async function countGroups({ query, isCurrent }) {
  const groups = new Map();
  let [cursor, counted] = [null, 0];
  do {
    const page = await get("failures", { cursor });
    for (const group of page.groups) {
      const newer = groups.get(group.key);
      if (newer) newer.jobs += group.jobs;
      else groups.set(group.key, group);
      counted += group.jobs;
    }
    cursor = page.next;
  } while (cursor && isCurrent() && (query.all || counted < USUAL));
  return { groups: [...groups.values()].sort((a, b) => b.jobs - a.jobs), counted, cursor };
}

const filterOf = (group) => ({ state: "failed", task: group.task, failure: group.key });

export function retryAll(context, filter, question, subject) {
  return action(context, { label: "Retry all", symbol: "retry", question, subject }, async () => {
    const { done } = await post("retry", filter);
    return `Retried ${plural(done, "job")}.`;
  });
}

export async function failures(context) {
  const { groups, counted, cursor } = await countGroups(context);
  const columns = {
    "Error.lead.prose": (group) => [
      h("a.error", { href: jobUrl(group.newest) }, oneLine(group.message) || group.kind),
      h("small", `${group.task} · ${group.kind}`),
    ],
    Jobs: (group) =>
      h(
        "a.gauge.bad",
        { href: jobsUrl(filterOf(group)) },
        meter(group.jobs, groups[0].jobs, "Share of the largest group"),
        count(group.jobs),
      ),
    "Latest.number": (group) => time(group.last_failed_at),
    "Actions.buttons": (group) => {
      const question = `Retry every failed job of ${group.task} that has this error?`;
      return retryAll(context, filterOf(group), question, `like ${group.newest}`);
    },
  };
  return [
    heading(
      "Failures",
      "Failed jobs by task and error. Errors that differ only in numbers count as one.",
      counted > 0 && retryAll(context, { state: "failed" }, "Retry every failed job?"),
    ),
    h(
      "section.card",
      counted
        ? table(groups.slice(0, MOST_GROUPS), (group) => group.key, columns)
        : empty("fine", "No failed jobs"),
    ),
    groups.length > MOST_GROUPS &&
      h("p.quiet", `These are the largest ${MOST_GROUPS} of ${count(groups.length)} groups.`),
    cursor &&
      h(
        "p.quiet",
        `Counted among the newest ${count(counted)} failed jobs. `,
        h("a", { href: withQuery("#/failures", { all: "yes" }) }, "Count them all"),
      ),
  ];
}
