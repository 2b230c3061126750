// Unified diffs, with the words that changed in a line marked.
import { Command, counted, oneLine, visible } from "./parts.js";
import { diffWordsWithSpace, html, parsePatch, useMemo, useState } from "./vendor.js";

const FIRST_LINES = 500;
const OPEN_FILES = 10;
const MODES = { 100755: "executable", 100644: "not executable", 120000: "a link" };

/** `command` prints what is left out here. */
export function Diff({ changes, more, command, isFolded }) {
  const isWhole = !more && changes.every((file) => file.patch !== null);
  return html`<div class="changes">
    ${changes.map((file, number) => html`<${File} key=${file.path} ...${file} startsOpen=${!isFolded && number < OPEN_FILES} />`)}
    ${!isWhole && html`<p class="inconclusive">${more > 0 && `And ${counted(more, "more file")}. `}${command && html`Not all of it is shown here. See: <${Command} text=${command} />`}</p>`}
  </div>`;
}

function File({ patch, path, status, old_mode, new_mode, startsOpen }) {
  const [isOpen, setOpen] = useState(startsOpen);
  const [isWhole, setWhole] = useState(false);
  const { lines, isCrlf } = useMemo(() => read(isOpen && patch), [patch, isOpen]);
  const shown = useMemo(() => (isWhole ? lines : lines.slice(0, FIRST_LINES)).map(Line), [lines, isWhole]);
  const mode = new_mode && new_mode !== (old_mode ?? "100644") && `${old_mode ? "now " : ""}${MODES[new_mode] ?? `mode ${new_mode}`}`;
  return html`<details class="diff" open=${isOpen} onToggle=${(event) => setOpen(event.target.open)}>
    <summary>${oneLine(path)} <span class="faint">${status}${isCrlf && ", CRLF"}</span> ${mode && html`<span class="inconclusive">${mode}</span>`}</summary>
    ${shown}
    ${shown.length < lines.length && html`<div class="gap"><button type="button" class="small" onClick=${() => setWhole(true)}>Show ${counted(lines.length - shown.length, "more line")}</button></div>`}
    ${!patch && html`<div class="gap">${patch === null ? "Binary, or too large to show." : status === "modified" ? "Its text is the same." : "It is empty."}</div>`}
  </details>`;
}

function read(patch) {
  const hunks = patch ? parsePatch(patch)[0].hunks : [];
  // Where every line ends alike, that is said once. Where they differ, the difference may be the change.
  const ended = hunks.flatMap(({ lines }) => lines.filter((line, n) => line[0] !== "\\" && lines[n + 1]?.[0] !== "\\"));
  const isCrlf = ended.length > 0 && ended.every((line) => line.endsWith("\r"));
  return { lines: hunks.flatMap((hunk, number) => linesOf(hunk, number, isCrlf)), isCrlf };
}

function linesOf(hunk, number, isCrlf) {
  let { oldStart, newStart } = hunk;
  const lines = hunk.lines.map((line) => {
    const sign = line[0], text = visible(line.slice(1, isCrlf && line.endsWith("\r") ? -1 : undefined));
    return sign === "\\" ? { gap: text } : { sign, text, old: sign !== "+" && oldStart++, new: sign !== "-" && newStart++ };
  });
  const signs = lines.map((line) => line.sign ?? "\\").join("");
  for (const { 1: removed, 2: gap, 3: added, index } of signs.matchAll(/(-+)(\\?)(\++)/g)) {
    for (let n = 0; n < Math.min(removed.length, added.length, 200); n++) {
      mark(lines[index + n], lines[index + removed.length + gap.length + n]);
    }
  }
  return number ? [{ gap: "⋯" }, ...lines] : lines;
}

function mark(before, after) {
  const parts = diffWordsWithSpace(before.text, after.text, { maxEditLength: 60 }) ?? [];
  const kept = parts.filter((part) => !part.added && !part.removed).reduce((sum, part) => sum + part.value.trim().length, 0);
  if (kept < Math.min(before.text.length, after.text.length) / 2) return;
  before.text = parts.filter((part) => !part.added).map((part) => (part.removed ? html`<del>${part.value}</del>` : part.value));
  after.text = parts.filter((part) => !part.removed).map((part) => (part.added ? html`<ins>${part.value}</ins>` : part.value));
}

function Line(line) {
  if (line.gap) return html`<div class="gap">${line.gap}</div>`;
  return html`<div class="line ${{ "+": "added", "-": "removed" }[line.sign] ?? ""}"><span>${line.old}</span><span>${line.new}</span><span>${line.sign}</span><span>${line.text}</span></div>`;
}
