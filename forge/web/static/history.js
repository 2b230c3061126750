// The workspace's revisions, and what each changed.
import { useView } from "./api.js";
import { Diff } from "./diff.js";
import { Badge, Command, Empty, Loading, Pages, When, counted, link, visible } from "./parts.js";
import { html } from "./vendor.js";

const named = (revision) => revision.slice(0, 12);

export function History({ page }) {
  const view = useView("revisions", { page }, { every: 3000 });
  const { revisions = [], current, degraded, older } = view.data ?? {};
  return html`<h1>Workspace history</h1>
    <${Loading} view=${view} />
    ${degraded && html`<div class="note worse"><p>A restore did not finish. ${visible(degraded.reason)} <${Command} text="forge restore ${named(degraded.revision)}" /></p></div>`}
    ${view.data && !revisions.length && !page && html`<${Empty} words="Nothing has been saved yet. Agents save the workspace as they work, and so can you:" command="forge checkpoint" />`}
    ${revisions.length > 0 && html`<table class="list" aria-busy=${view.isStale}>
      <thead><tr><th>Revision</th><th>Saved</th><th>Why</th><th class="number">Size</th></tr></thead>
      ${revisions.map((one, number) => html`<tr>
        <td class="tight"><a href=${link(`history/${one.revision}`, { since: revisions[number + 1]?.revision ?? older })}><code>${named(one.revision)}</code></a> ${one.revision === current && html`<${Badge} word="current" />`}</td>
        <td class="faint"><${When} at=${one.created_at} /></td>
        <td class="main">${visible(one.message)} ${one.session_id && html`<a href="#/sessions/${one.session_id}">Session ${one.session_id.slice(0, 8)}</a>`}</td>
        <td class="number faint">${counted(one.files, "file")}</td>
      </tr>`)}
    </table>`}
    <${Pages} page=${page} more=${older} to=${(page) => link("history", { page })} />`;
}

export function Revision({ id, query: { since } }) {
  const later = useView("diff", { old: id });
  return html`<h1>Revision ${named(id)}</h1>
    ${!later.data && html`<${Loading} view=${later} />`}
    ${later.data && html`<p>To bring it back: <${Command} text="forge restore ${named(id)}" /></p>
      ${since && html`<${Made} old=${since} id=${id} />`}
      <${Changes} title="What has changed since" view=${later} command="forge diff ${named(id)}" />`}`;
}

function Made({ old, id }) {
  return html`<${Changes} title="What it changed" view=${useView("diff", { old, new: id })} command="forge diff ${named(old)} ${named(id)}" />`;
}

function Changes({ title, view, command }) {
  return html`<h2>${title}</h2>
    <${Loading} view=${view} />
    ${view.data && (view.data.changes.length ? html`<${Diff} ...${view.data} command=${command} />` : html`<p class="faint">No file differs.</p>`)}`;
}
