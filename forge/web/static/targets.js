// Each target: what is active, how it got there, and how to go back.
import { post, useView } from "./api.js";
import { Diff } from "./diff.js";
import { Badge, Command, Confirm, Empty, Loading, Problem, Reason, When, counted, listed, percent, short, visible } from "./parts.js";
import { Chart, html, useEffect, useRef, useState } from "./vendor.js";

const MOST_OPEN = 5;
const MARKS = {
  registered: { style: "circle", colour: "--faint", words: "Registered" },
  promoted: { style: "triangle", colour: "--good", words: "Promoted" },
  rolled_back: { style: "triangle", colour: "--bad", words: "Rolled back to", rotation: 180 },
};

export function Targets({ id, theme }) {
  const view = useView("releases/targets", {}, { every: 2000 });
  const { targets = {}, unregistered = [], next, is_shared } = view.data ?? {};
  const shown = Object.entries(targets).filter(([name]) => !id || name === id);
  return html`<h1>Targets</h1>
    <${Loading} view=${view} />
    ${is_shared && html`<p class="faint">The ledger is shared, and this is what this clone last saw of it. For the team's latest: <${Command} text="forge pull" /></p>`}
    ${unregistered.length > 0 && html`<p>Not registered yet: ${unregistered.join(", ")}. <${Command} text="forge init" /></p>`}
    ${view.data && !shown.length && !unregistered.length && html`<${Empty} words=${id ? `There is no target '${id}'.` : "A target is a prompt, a skill or other files that you release on evidence. There is none yet."} command=${(!id && next) || "forge status"} />`}
    ${shown.map(([name, target]) => html`<${Target} key=${name} name=${name} target=${target} isAlone=${Boolean(id)} theme=${theme} reload=${view.reload} />`)}`;
}

function Target({ name, target, isAlone, theme, reload }) {
  const [isAsking, setAsking] = useState(false);
  const { switches, drift, open_candidates: open } = target;
  return html`<section class="card" aria-label=${name}>
    <div class="row">
      <div class="row grow"><h2><a href="#/targets/${name}">${name}</a></h2><span class="faint">${target.kind}</span><${Badge} word=${target.state} /></div>
      ${(target.earlier.length > 0 || target.degraded) && html`<button class="danger" onClick=${() => setAsking(true)}>Roll back…</button>`}
    </div>
    <p>Version <code>${short(target.content_hash)}</code> is active, released <${When} at=${target.released_at} />${target.goal && html`: <a href="#/candidates/${target.candidate_id}">${visible(target.goal)}</a>`}</p>
    ${target.degraded && html`<div class="note worse"><p>A rollback did not finish. ${visible(target.degraded)}</p></div>`}
    ${drift.length > 0 && html`<p><span class="inconclusive">Drift:</span> the working files differ from it: ${listed(drift)}.</p>`}
    ${target.note && html`<p>${visible(target.note)}</p>`}
    ${open.slice(0, MOST_OPEN).map((one) => html`<p><${Badge} word=${one.state} /> <a href="#/candidates/${one.candidate_id}">${visible(one.declared_goal)}</a></p>`)}
    ${open.length > MOST_OPEN && html`<p><a href="#/candidates">More open Candidates</a></p>`}
    ${target.next && html`<p>Next: <${Command} text=${target.next} /></p>`}
    <${Window} window=${target.window} isOpen=${target.state === "observing"} />
    ${switches.some((one) => one.metric) && html`<${Plot} switches=${switches} theme=${theme} />`}
    ${switches.length > 1 && html`<details open=${isAlone}><summary class="faint">${counted(switches.length, "change")} of version</summary><${Switches} switches=${switches} /></details>`}
    ${isAsking && html`<${Rollback} name=${name} active=${target.content_hash} onClose=${() => (setAsking(false), reload())} />`}
  </section>`;
}

export function Window({ window, isOpen }) {
  if (!window || !(isOpen || window.guards.some((guard) => guard.results))) return null;
  return html`<h3>In production</h3>
    ${window.guards.map((guard) => html`<p class=${guard.fired ? "worse" : guard.results && !guard.holds ? "inconclusive" : ""}>${visible(guard.words)}.${guard.fired && " This guard fired."}</p>`)}
    ${isOpen && html`<p class="faint">It is accepted after <${When} at=${window.ends_at} />, once each guard holds over ${counted(window.results, "result")}.</p>`}`;
}

function Plot({ switches, theme }) {
  const canvas = useRef();
  // A canvas does not follow the system's colours by itself.
  const [changes, setChanges] = useState(0);
  useEffect(() => {
    const ended = new AbortController();
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => setChanges((n) => n + 1), ended);
    return () => ended.abort();
  }, []);
  const metric = switches.findLast((one) => one.metric).metric;
  useEffect(() => {
    const colour = (name) => ((canvas.current.style.color = `var(${name})`), getComputedStyle(canvas.current).color);
    const marks = switches.map((one) => MARKS[one.kind]);
    const [colours, faint, line] = [marks.map((mark) => colour(mark.colour)), colour("--faint"), colour("--line")];
    const points = {
      data: switches.map((one) => (one.metric === metric ? one.score : null)),
      pointStyle: marks.map((mark) => mark.style),
      pointRotation: marks.map((mark) => mark.rotation ?? 0),
      pointBackgroundColor: colours,
      pointBorderColor: colours,
    };
    const chart = new Chart(canvas.current, {
      type: "line",
      data: {
        labels: switches.map((one) => short(one.version)),
        datasets: [{ ...points, pointRadius: 7, pointHoverRadius: 9, borderColor: faint, borderWidth: 1.5, spanGaps: true, clip: false }],
      },
      options: {
        animation: false,
        maintainAspectRatio: false,
        layout: { padding: { top: 10 } },
        scales: {
          x: { offset: true, grid: { display: false }, ticks: { color: faint } },
          y: { min: 0, max: 1, grid: { color: line }, ticks: { color: faint, stepSize: 0.25, callback: (share) => `${share * 100}%` } },
        },
        plugins: { tooltip: { displayColors: false, callbacks: { label: ({ dataIndex, raw }) => `${marks[dataIndex].words} ${percent(raw)}` } } },
      },
    });
    return () => chart.destroy();
  }, [JSON.stringify(switches), theme, changes]);
  return html`<h3>${visible(metric)} on the suite, by version <span class="faint tight"><span class="better">▲</span> promoted <span class="worse">▼</span> rolled back</span></h3>
    <div class="chart"><canvas ref=${canvas} role="img" aria-label="${metric} by version. The table below has the figures." /></div>`;
}

function Switches({ switches }) {
  return html`<table class="list">
    <thead><tr><th>When</th><th>What</th><th>Score</th><th>By</th><th>Why</th></tr></thead>
    ${switches.toReversed().map((one) => html`<tr>
      <td><${When} at=${one.at} /></td>
      <td class="tight">${MARKS[one.kind].words} <code>${short(one.version)}</code></td>
      <td class="tight">${one.metric && percent(one.score)}</td>
      <td class="name">${one.automatic ? "automatic" : visible(one.actor)}</td>
      <td class="main">${visible(one.reason)} ${one.candidate_id && html`<a href="#/candidates/${one.candidate_id}">Candidate ${short(one.candidate_id)}</a>`}</td>
    </tr>`)}
  </table>`;
}

export function Rollback({ name, active, onClose }) {
  const view = useView("releases/rollback", { target: name });
  // Asking for the plan takes in what teammates have done, so it may be of another version than was on the screen.
  const [seen] = useState(active);
  const moved = view.data && view.data.from !== seen && { message: `Someone else has switched '${name}' meanwhile, to version ${short(view.data.from)}.`, hint: "Cancel, and look at it again." };
  const plan = !moved && view.data;
  const act = plan && ((command_id, { reason }) => post("releases/rollback", { target: name, active: plan.from, to: plan.to, reason, command_id }));
  return html`<${Confirm} title="Roll back ${name}" verb="Roll back" kind="danger" act=${act} onClose=${onClose}>
    <${Loading} view=${view} />
    <${Problem} error=${moved} />
    ${plan && html`<ul>
        ${plan.from === plan.to
          ? html`<li>Finishes the rollback to version <code>${short(plan.to)}</code>.</li>`
          : html`<li>Version <code>${short(plan.from)}</code> is withdrawn, and <code>${short(plan.to)}</code> becomes active again.</li>`}
        <li>Working files follow, except those with edits of their own.</li>
        ${plan.publish && html`<li>It is published to ${visible(plan.publish)}.</li>`}
        ${plan.sessions.length > 0 && html`<li>${counted(plan.sessions.length, "Session")} using it will be cancelled and closed.</li>`}
      </ul>
      ${plan.diff ? html`<${Diff} ...${plan.diff} />` : html`<p class="inconclusive">One of the two versions is damaged, so their difference cannot be shown.</p>`}
      <${Reason} />`}
  <//>`;
}
