// How a history record reads, in the search and in an event's story.

import { h } from "../core/dom.js";

/** The first line is a sentence. What follows is a hook's output. */
export function messageOf({ message }) {
  const [sentence, ...output] = message.split("\n");
  return [h("span", sentence), output.length > 0 && h("pre", output.join("\n"))];
}
