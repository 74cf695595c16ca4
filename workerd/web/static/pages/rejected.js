import { action } from "../actions.js";
import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, size } from "../format.js";
import { banner, card, empty, heading, quiet, time } from "../parts.js";

function fileCard(context, file) {
  const button = { label: "Take in again", symbol: "retry", subject: file.name };
  const again = action(context, button, async () => {
    await post(path`rejected/${file.name}/retry`);
    return `Moved ${file.name} back to incoming/.`;
  });
  return card(
    file.name,
    h("div.actions", quiet(size(file.size), " · ", time(file.rejected_at)), again),
    h("p.message", file.reason.trim()),
    file.content && h("details", h("summary", "Content"), h("pre", { tabindex: 0 }, file.content)),
  );
}

export async function rejected(context) {
  const { files, total } = await get("rejected");
  const { lingering } = context.status;
  const rule = "Left in incoming/ (a job file's name ends in .json, .jsonl or .ndjson): ";
  return [
    heading("Rejected files", "Mend the file or the catalog, then take the file in again."),
    lingering.length > 0 && banner("wary", rule, lingering.join(", ")),
    files.map((file) => fileCard(context, file)),
    total > files.length &&
      h("p.quiet", `These are the newest ${files.length} of ${count(total)}.`),
    !total && h("section.card", empty("fine", "No rejected files")),
  ];
}
