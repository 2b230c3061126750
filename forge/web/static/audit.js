// The ledger's log, and whether it is as it was written.
import { useView } from "./api.js";
import { Empty, Loading, Pages, When, counted, link, short, visible } from "./parts.js";
import { html, useMemo, useState } from "./vendor.js";

export function Audit({ page }) {
  const view = useView("releases/log", { page }, { every: 3000 });
  const [round, setRound] = useState(0);
  const { events = [], more } = view.data ?? {};
  if (view.data && !events.length && !page) {
    return html`<h1>Audit log</h1><${Empty} words="Every Candidate, verdict, approval, promotion and rollback is recorded here. To begin:" command="forge init" />`;
  }
  return html`<h1>Audit log</h1>
    ${(view.data || (view.error?.code && view.error.code !== "worker_lost")) && html`<${Verified} key=${round} version=${view.error?.message ?? view.data?.head} again=${() => setRound(round + 1)} />`}
    <${Loading} view=${view} />
    ${events.length > 0 && html`<table class="list" aria-busy=${view.isStale}>
      <thead><tr><th class="number">#</th><th>When</th><th>Event</th><th>Of</th><th>By</th><th>Detail</th></tr></thead>
      ${events.map((event) => html`<tr key=${event.seq}>
        <td class="number faint">${event.seq}</td>
        <td class="faint"><${When} at=${event.occurred_at} /></td>
        <td class="tight"><b>${visible(event.kind)}</b></td>
        <td class="name">${visible(event.payload.target)} ${event.candidate_id && html`<a class="tight" href="#/candidates/${event.candidate_id}">${short(event.candidate_id)}</a>`}</td>
        <td class="faint name">${visible(event.payload.actor)}</td>
        <td class="main">${visible(event.detail)}</td>
      </tr>`)}
    </table>`}
    <${Pages} page=${page} more=${more} to=${(page) => link("audit", { page })} />`;
}

function Verified({ version, again }) {
  const { data, error } = useView("releases/verify", {}, { version });
  const at = useMemo(() => new Date().toISOString(), [data, error]);
  if (!data && !error) return html`<div class="note even" role="status"><b>Verifying…</b></div>`;
  const when = html`<p class="faint">Checked <${When} at=${at} />. <button class="small" onClick=${again}>Check again</button></p>`;
  if (error) return html`<div class="note inconclusive" role="status"><b>Not verified</b><p>${visible(error.message)}</p>${when}</div>`;
  if (!data.ok) return html`<div class="note worse" role="alert"><b>Damaged</b>${data.problems.map((problem) => html`<p>${visible(problem)}</p>`)}${when}</div>`;
  return html`<div class="note better" role="status">
    <b>Verified</b>
    <p>${counted(data.events, "event")}, ${counted(data.revisions, "workspace revision")} and ${counted(data.sessions, "Session")} match their hashes, and each decision follows from its evidence.</p>
    <p class="faint">The last event's hash is <code>${data.head}</code></p>
    ${when}
  </div>`;
}
