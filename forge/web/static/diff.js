// Unified diffs, with the words that changed in a line marked.
import { counted, visible } from "./parts.js";
import { diffWordsWithSpace, html, parsePatch, useMemo } from "./vendor.js";

const MOST_LINES = 3000;
const OPEN_FILES = 10;

/** Takes either `text`, a diff of several files, or `changes`, a list from the workspace's history. */
export function Diff({ text, changes, more }) {
  const shown = useMemo(() => {
    const files = changes ?? text.split(/^(?=diff --git )/m).filter(Boolean).map((patch) => ({ patch }));
    return files.map((file, number) => html`<${File} ...${file} isOpen=${number < OPEN_FILES} />`);
  }, [text, changes]);
  return html`<div class="changes">${shown}${more > 0 && html`<p class="faint">And ${counted(more, "more file")}.</p>`}</div>`;
}

function File({ patch, path, status, old_mode, new_mode, isOpen }) {
  let parsed;
  try {
    [parsed] = parsePatch(patch ?? "");
  } catch {} // One that was cut short is shown as it is.
  const names = [parsed?.newFileName, parsed?.oldFileName].filter((name) => name && name !== "/dev/null");
  const lines = (parsed?.hunks ?? []).flatMap(linesOf);
  const mode = old_mode && new_mode && old_mode !== new_mode ? `, mode ${old_mode} to ${new_mode}` : "";
  const remarks = path ? [] : patch.match(/^[^-+ @\\].* is (now|no longer) executable$/gm) ?? [];
  return html`<details class="diff" open=${isOpen}>
    <summary>${visible(path ?? names[0]?.replace(/^[ab]\//, "") ?? "A file")} <span class="faint">${status}${mode}</span></summary>
    ${lines.slice(0, MOST_LINES).map(Line)}
    ${lines.length > MOST_LINES && html`<div class="gap">And ${counted(lines.length - MOST_LINES, "more line")}.</div>`}
    ${!lines.length && html`<div class="gap">${visible(patch) || "Empty, binary or too large to show."}</div>`}
    ${lines.length > 0 && remarks.map((remark) => html`<div class="gap">${visible(remark)}</div>`)}
  </details>`;
}

function linesOf(hunk, number) {
  let { oldStart, newStart } = hunk;
  const lines = hunk.lines.map((line) => {
    const sign = line[0], text = visible(line.slice(1));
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
