// Pieces that every view uses. All text goes in as text nodes; `Evidence` alone takes HTML, which the controller escaped.
import { useAction } from "./api.js";
import { html, useLayoutEffect, useRef } from "./vendor.js";

const TONES = {
  better: ["qualified", "accepted", "completed", "promoted", "active", "added"],
  worse: ["rejected", "rolled_back", "degraded", "failed", "unknown", "removed"],
  inconclusive: ["inconclusive", "observing", "evaluating", "awaiting_approval", "running", "stopping", "waiting_approval", "waiting_input"],
};
const WORDS = { waiting_approval: "needs approval", waiting_input: "needs an answer" };
// Controls, and marks that hide or reorder text. What is approved must be what is seen.
const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\u{e0000}-\u{e007f}]/gu;

export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "even";
export const visible = (text) => String(text ?? "").replace(HIDDEN, (found) => `\\u${found.codePointAt(0).toString(16).padStart(4, "0")}`);
export const oneLine = (text) => visible(text).replaceAll("\n", "\\n").replaceAll("\t", "\\t");
export const listed = (names) => names.slice(0, 10).map(oneLine).join(", ") + (names.length > 10 ? ` and ${names.length - 10} more` : "");
export const short = (id) => id?.slice(0, 8);
export const percent = (share) => `${(share * 100).toFixed(1)}%`;
export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (cost) => (cost === null ? "cost unknown" : `$${cost.toFixed(cost && cost < 0.1 ? 4 : 2)}`);
export const link = (path, query = {}) => {
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path}${given && `?${given}`}`;
};

export const Badge = ({ word }) => html`<span class="badge ${tone(word)}">${WORDS[word] ?? word.replaceAll("_", " ")}</span>`;
export const Command = ({ text }) => html`<code class="command">${text}</code>`;
export const Evidence = ({ markup }) => html`<div dangerouslySetInnerHTML=${{ __html: markup }} />`;
export const When = ({ at }) => html`<time class="tight" datetime=${at}>${new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}</time>`;
export const Empty = ({ words, command }) => html`<div class="empty"><p>${words}</p><p><${Command} text=${command} /></p></div>`;
export const Problem = ({ error, children }) => error && html`<div class="note worse" role="alert"><p>${visible(error.message)}</p>${error.hint && html`<p>${visible(error.hint).split("`").map((part, n) => (n % 2 ? html`<${Command} text=${part} />` : part))}</p>`}${children}</div>`;

export function Loading({ view: { data, error } }) {
  if (!error) return !data && html`<p class="faint" role="status">Loading…</p>`;
  const problem = html`<${Problem} error=${error}>${data && html`<p><b>What is shown may be out of date.</b></p>`}<//>`;
  return data ? html`<div class="outdated">${problem}</div>` : problem;
}

export function Pages({ page, more, to, names = ["Newer", "Older"] }) {
  return html`<p class="row">${page > 0 && html`<a href=${to(page - 1)}>← ${names[0]}</a>`} ${more && html`<a href=${to(page + 1)}>${names[1]} →</a>`}</p>`;
}

/** Says what will change, and does it only when asked to. Without `act` there is nothing to confirm yet. */
export function Confirm({ title, verb, kind = "primary", act, onClose, children }) {
  const dialog = useRef();
  const action = useAction();
  useLayoutEffect(() => dialog.current.showModal(), []);
  function submit(event) {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.target));
    action.run(async (id) => (await act(id, fields), dialog.current?.close()));
  }
  return html`<dialog ref=${dialog} onClose=${onClose} aria-label=${title}>
    <form onSubmit=${submit}>
      <h2>${title}</h2>
      ${children}
      <${Problem} error=${action.error} />
      <div class="row">
        <button type="button" autofocus onClick=${() => dialog.current.close()}>Cancel</button>
        <button class=${kind} disabled=${!act || action.isBusy}>${verb}</button>
      </div>
    </form>
  </dialog>`;
}

export const Reason = () => html`<label>Reason, for the record<input type="text" name="reason" autofocus autocomplete="off" required maxlength="10000" /></label>`;
