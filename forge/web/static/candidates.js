// Candidates: the list, and one with its evidence and the decisions that it allows.
import { post, useView } from "./api.js";
import { Diff } from "./diff.js";
import { Badge, Command, Confirm, Empty, Evidence, Loading, Pages, Reason, When, counted, dollars, link, listed, oneLine, percent, short, tone, visible } from "./parts.js";
import { Rollback, Window } from "./targets.js";
import { html, useEffect, useRef, useState } from "./vendor.js";

const KINDS = { all: "All", broken: "Broken", fixed: "Fixed", failing: "Still failing", passing: "Still passing" };

export function Candidates({ page }) {
  const view = useView("releases/candidates", { page }, { every: 2000 });
  const { candidates = [], more } = view.data ?? {};
  return html`<h1>Candidates</h1>
    <${Loading} view=${view} />
    ${view.data && !candidates.length && !page && html`<${Empty} words="A Candidate is a frozen change to a target. Edit a target's files, then make one:" command='forge candidate create TARGET --goal "what this change is for"' />`}
    ${candidates.length > 0 && html`<table class="list" aria-busy=${view.isStale}>
      <thead><tr><th>Goal</th><th>Target</th><th>State</th><th>Made</th></tr></thead>
      ${candidates.map((one) => html`<tr>
        <td class="main"><a href="#/candidates/${one.candidate_id}">${visible(one.declared_goal)}</a></td>
        <td class="name">${one.target_ref}</td><td><${Badge} word=${one.state} /></td><td class="faint"><${When} at=${one.created_at} /></td>
      </tr>`)}
    </table>`}
    <${Pages} page=${page} more=${more} to=${(page) => link("candidates", { page })} />`;
}

export function Candidate({ id, query, page }) {
  const [every, setEvery] = useState(1500);
  const [asking, setAsking] = useState(null);
  const [read, setRead] = useState(null);
  const view = useView("releases/candidate", { id }, { every });
  const one = view.data;
  useEffect(() => setEvery(one?.state === "evaluating" ? 400 : 1500), [one?.state]);
  if (!one) return html`<h1>Candidate ${short(id)}</h1><${Loading} view=${view} />`;
  const canAgree = one.is_decidable && one.is_current && one.report === read;
  const onClose = () => (setAsking(null), view.reload());
  const button = (what, words, kind) => html`<button class=${kind} onClick=${() => setAsking(what)}>${words}…</button>`;
  return html`<div class="row">
      <h1 class="grow">${visible(one.declared_goal)}</h1>
      <div class="row">
        ${one.is_decidable && button("deny", "Deny", "danger")}
        ${canAgree && [button("approve", "Approve"), button("promote", "Promote", "primary")]}
        ${one.is_active && button("rollback", "Roll back", "danger")}
      </div>
    </div>
    <p class="faint"><${Badge} word=${one.state} /> Candidate ${short(one.candidate_id)} of <a href="#/targets/${one.target_ref}">${one.target_ref}</a>, risk ${one.risk_level}, by ${visible(one.created_by)}${one.proposer && ` with ${visible(one.proposer)}`}${one.producer_session_id && html` in <a href="#/sessions/${one.producer_session_id}">a Session</a>`}, <${When} at=${one.created_at} /></p>
    <${Loading} view=${view} />
    ${(one.is_decidable || one.state === "prepared") && !one.is_current && html`<p class="inconclusive">The active version has changed since this was made, so it cannot be promoted.</p>`}
    ${one.is_decidable && one.approvals.map((approval) => html`<p>Approved by ${visible(approval.subject)}, until <${When} at=${approval.expires_at} />.</p>`)}
    ${one.state === "prepared" && one.next && html`<div class="note even"><p>Not evaluated yet. ${visible(one.reason)} <${Command} text=${one.next} /></p></div>`}
    ${one.state === "evaluating" && html`<${Live} ...${one.live} />`}
    <${Report} key=${one.report} id=${id} one=${one} query=${query} page=${page} onRead=${setRead} />
    ${asking === "rollback" && html`<${Rollback} name=${one.target_ref} active=${one.content_hash} onClose=${onClose} />`}
    ${asking === "deny" && html`<${Deny} one=${one} onClose=${onClose} />`}
    ${["approve", "promote"].includes(asking) && html`<${Decide} one=${one} promotes=${asking === "promote"} onClose=${onClose} />`}`;
}

function Live({ done = 0, total, metric, baseline, candidate, fixed = 0, broken = 0, cases }) {
  return html`<div class="note inconclusive" role="status">
      <b>Evaluating</b>
      <progress aria-label="Progress" max=${total} value=${total ? done : undefined} />
      ${done > 0 && html`<p>${done.toLocaleString("en")} of at most ${counted(total, "case")}. So far ${visible(metric)} is ${percent(candidate / done)} against the baseline's ${percent(baseline / done)}, with ${fixed} fixed and ${broken} broken. This is not a verdict.</p>`}
    </div>
    ${cases && html`<${Evidence} markup=${cases} />`}`;
}

function Report({ id, one, query, page, onRead }) {
  const view = useView("releases/evidence", { id: one.candidate_id });
  // Nothing is approved whose evidence has not been on the screen.
  useEffect(() => void (view.data && onRead(one.report)), [view.data]);
  if (!view.data) return html`<${Loading} view=${view} />`;
  const { report, diff } = view.data;
  const isOverruled = one.reason && one.reason !== report?.reason && ["rejected", "rolled_back"].includes(one.state);
  return html`${isOverruled && html`<div class="note worse"><b>${one.state === "rejected" ? "Rejected" : "Rolled back"}</b><p>${visible(one.reason)}</p></div>`}
    ${report && html`<div class="note ${tone(report.verdict)}">
        <b>${report.verdict[0].toUpperCase() + report.verdict.slice(1)}</b>
        <p>${visible(report.reason)}</p>
        ${report.remarks.map((remark) => html`<p class="faint">${visible(remark)}</p>`)}
      </div>
      <${Evidence} markup=${report.figures} />
      <details><summary class="faint">Checks, method and cost</summary>
        <ul>${report.checks.map((check) => html`<li><b class=${{ true: "better", false: "worse" }[check.passed] ?? "inconclusive"}>${{ true: "Passed", false: "Failed" }[check.passed] ?? "Not shown"}:</b> ${visible(check.detail)}</li>`)}</ul>
        <p class="faint">${counted(report.model_calls, "model call")}, ${dollars(report.cost)}. Suite ${visible(report.suite.name)} version ${visible(report.suite.version)}, policy ${visible(report.policy.name)}. ${report.method}</p>
      </details>`}
    <${Window} window=${one.window} isOpen=${one.state === "observing"} />
    <h2>The change</h2>
    <${Diff} ...${diff} command="forge candidate diff ${short(one.candidate_id)}" />
    ${report && html`<${Cases} id=${id} query=${query} page=${page} />`}`;
}

function Cases({ id, query: { text = "", slice = "", show = "all" }, page }) {
  const [typed, setTyped] = useState(text);
  const isPlain = !text && !slice && show === "all" && !page;
  // One after the other, since building the index would hold up the first cases.
  const first = useView(isPlain && "releases/first_cases", { id });
  const hasBegun = useRef(false);
  hasBegun.current ||= !isPlain || Boolean(first.data || first.error);
  const view = useView(hasBegun.current && "releases/cases", { id, text, slice, show, page });
  const to = (change) => link(`candidates/${id}`, { text, slice, show: show !== "all" && show, ...change });
  useEffect(() => {
    const timer = setTimeout(() => typed !== text && location.replace(to({ text: typed })), 120);
    return () => clearTimeout(timer);
  }, [typed, slice, show]);
  const heading = useRef(), before = useRef({ slice: "", page });
  // A slice's link and the link to the next page are both far from the first case.
  useEffect(() => {
    const hasTurned = page !== before.current.page && document.activeElement.type !== "search";
    if (hasTurned || (slice && slice !== before.current.slice)) heading.current.focus({ preventScroll: true }), heading.current.scrollIntoView();
    before.current = { slice, page };
  }, [slice, page]);
  useEffect(() => setTyped((now) => (document.activeElement.type === "search" ? now : text)), [text]);
  const { counts = {}, cases, more } = view.data ?? (isPlain && first.data) ?? {};
  const count = (kind) => (kind === "all" ? Object.values(counts).reduce((a, b) => a + b, 0) : (counts[kind] ?? 0));
  return html`<section class=${isPlain ? null : "narrowed"} aria-label="Cases">
    <h2 ref=${heading} tabindex="-1">Cases${slice && html` in the slice “${oneLine(slice)}” <a class="faint" href=${to({ slice: "" })}>Show every slice</a>`}</h2>
    <div class="row">
      <input class="grow" type="search" aria-label="Search the cases" placeholder="Search ids, inputs and replies" value=${typed} onInput=${(event) => setTyped(event.target.value)} />
      ${Object.entries(KINDS).map(([kind, words]) => html`<button class="small" aria-pressed=${String(kind === show)} onClick=${() => location.replace(to({ show: kind !== "all" && kind }))}>${words} ${view.data && count(kind).toLocaleString("en")}</button>`)}
    </div>
    ${(view.error || !cases) && html`<${Loading} view=${view} />`}
    <div aria-busy=${view.isStale}>${cases ? html`<${Evidence} markup=${cases} />` : view.data && html`<p class="empty">No case matches.</p>`}</div>
    <${Pages} page=${page} more=${more} names=${["Previous", "Next"]} to=${(page) => to({ page })} />
  </section>`;
}

function Decide({ one, promotes, onClose }) {
  const id = one.candidate_id;
  const view = useView("releases/review", { id });
  const review = view.data;
  // The report that was on the screen, so that one which arrives meanwhile is not approved unread.
  const [report] = useState(one.report);
  const approve = Boolean(review?.shortfall);
  const seen = { id, report, terms: review?.terms };
  const act = review && ((command_id) => (promotes ? post("releases/promote", { ...seen, approve, command_id }) : post("releases/approve", { ...seen, command_id })));
  const verb = promotes ? (approve ? "Approve and promote" : "Promote") : "Approve";
  return html`<${Confirm} title="${promotes ? "Promote" : "Approve"} Candidate ${short(id)}" verb=${verb} act=${act} onClose=${onClose}>
    <${Loading} view=${view} />
    ${review && html`<p>${visible(review.reason)}</p>
      <ul>
        ${(approve || !promotes) && html`<li>Your approval is recorded, ${review.is_signed ? "signed with your SSH key" : `as ${visible(review.actor)}`}. ${approve && `So far it has ${visible(review.shortfall)}.`}</li>`}
        ${promotes && approve && review.needed > 1 && html`<li>If yours is not the last approval that it needs, it waits for the others. Otherwise:</li>`}
        ${promotes
          ? html`<li>${one.target_ref} goes from version <code>${short(one.baseline_ref)}</code> to <code>${short(one.content_hash)}</code>, and applications follow at once.</li>
              <li>It changes ${listed(one.changed_paths)}. Working files follow, except those with edits of their own.</li>
              ${review.publish && html`<li>It is published to ${visible(review.publish)}.</li>`}`
          : html`<li>The active version stays as it is until someone promotes this.</li>`}
      </ul>
      ${review.judge_diff.changes.length > 0 && html`<h3 class="inconclusive">The judge differs from the active version's</h3><${Diff} ...${review.judge_diff} />`}`}
  <//>`;
}

function Deny({ one, onClose }) {
  const act = (command_id, { reason }) => post("releases/deny", { id: one.candidate_id, reason, command_id });
  return html`<${Confirm} title="Deny Candidate ${short(one.candidate_id)}" verb="Deny" kind="danger" act=${act} onClose=${onClose}>
    <p>It is rejected for good, and the same content will never be promoted automatically. The active version stays as it is.</p>
    <${Reason} />
  <//>`;
}
