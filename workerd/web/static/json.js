// JSON is shown from its text. Parsed, 1.0 would become 1, and keys that are numbers would move.

import { h } from "./dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|[{[]\s*[}\]]|[{}[\],:]|[^\s"{}[\],:]+/g;
const ESCAPES = /\\\\|\\\/|(?:\\u[\da-f]{4})+/gi;
const MOST_COLOURED = 5000; // tokens

// Letters are shown as such, however the sender's encoder wrote them.
const readable = (token) =>
  token.replace(ESCAPES, (run) => JSON.stringify(JSON.parse(`"${run}"`)).slice(1, -1));

const tokensOf = (text) => (text.match(TOKEN) ?? []).map(readable);

export const inOneLine = (text) => tokensOf(text).join("");

function coloured(token, next) {
  if (token[0] !== '"') return h("span.constant", token);
  return h(next === ":" ? "span.name" : "span.text", token);
}

/** Nodes and strings, a value a line. The text may have been cut anywhere. */
export function indented(text) {
  const tokens = tokensOf(text);
  const isLong = tokens.length > MOST_COLOURED;
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(depth)}`;
  const parts = tokens.map((token, index) => {
    if (token === ":") return ": ";
    if (token === ",") return token + newLine();
    if (token === "{" || token === "[") {
      depth++;
      return token + newLine();
    }
    if (token === "}" || token === "]") {
      depth--;
      return newLine() + token;
    }
    return isLong ? token : coloured(token, tokens[index + 1]);
  });
  return isLong ? parts.join("") : parts;
}
