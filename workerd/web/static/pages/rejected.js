import { action } from "../actions.js";
import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, printed, size } from "../format.js";
import { banner, card, empty, heading, maybeMore, quiet, time } from "../parts.js";

async function takeIn(name) {
  const { outcome, reason } = await post(path`rejected/${name}/retry`, { wait: "10s" });
  if (outcome === "rejected")
    throw new Error(`${name} was rejected again: ${reason.split("\n")[0]}`);
  if (outcome === "accepted") return `Took in ${name}.`;
  return `Moved ${name} back to incoming/. It has not been read yet.`;
}

function fileCard(context, { name, reason, content, cut, ...file }) {
  const button = { label: "Take in again", symbol: "retry", subject: name };
  const again = action(context, button, () => takeIn(name));
  const rest = `\n… The rest is in rejected/${name}.reason.`;
  const label = cut.includes("content") ? `Content: the start of ${size(file.size)}` : "Content";
  return card(
    name,
    h("div.actions", quiet(size(file.size), " · ", time(file.rejected_at)), again),
    h("p.message", reason.trim(), cut.includes("reason") && rest),
    content && h("details", h("summary", label), h("pre", { tabindex: 0 }, printed(content))),
  );
}

export async function rejected(context) {
  const { files, total } = await get("rejected");
  const { lingering } = context.status;
  const rule = "Left in incoming/ (a job file's name ends in .json, .jsonl or .ndjson): ";
  const cards = files.map((file) => fileCard(context, file));
  return [
    heading("Rejected files", "Mend the file or the catalog, then take the file in again."),
    lingering.length > 0 && banner("wary", rule, lingering.join(", "), maybeMore(lingering)),
    total > 0 && h("div.moving", h("div.page", { "data-rows": true }, cards)),
    total > files.length &&
      h("p.quiet", `These are the newest ${files.length} of ${count(total)}.`),
    !total && h("section.card", empty("fine", "No rejected files")),
  ];
}
