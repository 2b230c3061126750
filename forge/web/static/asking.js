// What a Turn waits for: an approval, or answers.
import { send, useAction } from "./api.js";
import { Problem, visible } from "./parts.js";
import { html } from "./vendor.js";

export const spelt = (value) => visible(typeof value === "string" ? value : JSON.stringify(value, null, 1));

export function Pending({ sessionId, pending: { kind, request, request_id } }) {
  const action = useAction();
  const reply = (command, payload) => action.run((id) => send(command, sessionId, { request_id, ...payload }, id));
  return html`<div class="note inconclusive" role="alert">
    <${kind === "approval" ? Approval : Questions} request=${request} reply=${reply} isBusy=${action.isBusy} />
    <${Problem} error=${action.error} />
  </div>`;
}

function Approval({ request, reply, isBusy }) {
  // The second half of a double click may land on the next request, unread.
  const button = (decision, words, kind) => html`<button class=${kind} disabled=${isBusy} onClick=${(event) => event.detail > 1 || reply("ResolveApproval", { decision })}>${words}</button>`;
  // Whole, however long: what is not shown would be approved unseen.
  return html`<b>Approval needed</b>
    <p>${request.tool}: ${visible(request.reason)}.</p>
    <dl>
      ${Object.entries(request.arguments).map(([name, value]) => html`<dt>${visible(name)}</dt><dd><pre>${spelt(value)}</pre></dd>`)}
      <dt>scope</dt><dd><pre>${visible(request.scope.join("\n"))}</pre></dd>
    </dl>
    <p class="row">
      ${button("approved", "Allow once", "primary")}
      ${button("approved_for_session", "Allow this call for the Session")}
      ${request.proposed_prefix && button("approved_execpolicy_amendment", `Allow every “${visible(request.proposed_prefix.join(" "))}”`)}
      ${button("denied", "Refuse", "danger")}
    </p>`;
}

function Questions({ request: { questions }, reply, isBusy }) {
  function submit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    const answers = questions.map(({ id }, n) => [id, [form.get(`typed${n}`) || form.get(`chosen${n}`) || ""]]);
    reply("ProvideInput", { answers: Object.fromEntries(answers) });
  }
  return html`<b>The agent asks</b>
    <form onSubmit=${submit}>
      ${questions.map((one, n) => html`<fieldset>
        <legend>${visible(one.question)}</legend>
        ${one.options?.map((option, place) => html`<label><input type="radio" name="chosen${n}" value=${option.label} defaultChecked=${!place} /> ${visible(option.label)} <span class="faint">${visible(option.description)}</span></label>`)}
        ${(!one.options || one.isOther) && html`<input type=${one.isSecret ? "password" : "text"} name="typed${n}" autocomplete="off" aria-label=${one.question} placeholder=${one.options && "Something else"} />`}
      </fieldset>`)}
      <button class="primary" disabled=${isBusy}>Answer</button>
    </form>`;
}
