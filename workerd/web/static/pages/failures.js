import { get, withQuery } from "../api.js";
import { retryAll } from "../bulk.js";
import { h } from "../dom.js";
import { count, oneLine } from "../format.js";
import { empty, heading, jobsUrl, jobUrl, meter, table, time } from "../parts.js";

const USUAL = 10000; // failed jobs that are counted unless all are asked for
const MOST_GROUPS = 100;

/** One group from two pages. A job that was retried may be old, and yet have failed last. */
function joined(one, other) {
  const latest = other.last_failed_at > one.last_failed_at ? other : one;
  const varies = one.varies || other.varies || one.message !== other.message;
  return { ...latest, varies, jobs: one.jobs + other.jobs };
}

async function countGroups({ query, isCurrent }) {
  const groups = new Map();
  let cursor, asOf;
  let counted = 0;
  do {
    const page = await get("failures", { cursor });
    for (const group of page.groups) {
      groups.set(group.key, groups.has(group.key) ? joined(groups.get(group.key), group) : group);
      counted += group.jobs;
    }
    cursor = page.next;
    asOf ??= page.as_of;
  } while (cursor && isCurrent() && (query.all || counted < USUAL));
  return { groups: [...groups.values()].sort((a, b) => b.jobs - a.jobs), counted, cursor, asOf };
}

const filterOf = (group) => ({ state: "failed", task: group.task, failure: group.key });
const titleOf = (group) => oneLine(group.varies ? group.pattern : group.message) || group.kind;

export async function failures(context) {
  const { groups, counted, cursor, asOf } = await countGroups(context);
  const columns = {
    "Error.lead.prose": (group) => [
      h("a.error", { href: jobUrl(group.newest), title: group.message }, titleOf(group)),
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
    "Actions.buttons": (group) =>
      retryAll(context, () => ({ filter: filterOf(group), asOf, error: titleOf(group) }), {
        subject: `like ${group.newest}`,
        key: `Retry ${group.key}`,
      }),
  };
  return [
    heading(
      "Failures",
      "Failed jobs by task and cause. Where their errors differ, “…” stands for it.",
      counted > 0 && retryAll(context, () => ({ filter: { state: "failed" }, asOf })),
    ),
    counted
      ? h(
          "section.card.moving",
          table(groups.slice(0, MOST_GROUPS), (group) => group.key, columns),
        )
      : h("section.card", empty("fine", "No failed jobs")),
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
