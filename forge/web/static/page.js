// The frame, and which view each link shows.
import { useView } from "./api.js";
import { Audit } from "./audit.js";
import { Candidate, Candidates } from "./candidates.js";
import { History, Revision } from "./history.js";
import { Session, Sessions } from "./sessions.js";
import { Targets } from "./targets.js";
import { html, render, useEffect, useLayoutEffect, useRef, useState } from "./vendor.js";

const SECTIONS = {
  targets: ["Targets", Targets, Targets],
  candidates: ["Candidates", Candidates, Candidate],
  sessions: ["Sessions", Sessions, Session],
  history: ["History", History, Revision],
  audit: ["Audit", Audit, Audit],
};
const THEMES = ["auto", "light", "dark"];

function Page() {
  const [hash, setHash] = useState(location.hash);
  const [theme, setTheme] = useState(localStorage.theme ?? "auto");
  const workspace = useView("workspace").data;
  const main = useRef();
  const [, named, given, search] = hash.match(/^#\/(\w*)\/?([\w-]*)\??(.*)/) ?? [];
  const [section, id] = Object.hasOwn(SECTIONS, named) ? [named, given] : ["targets"];
  const [title, All, One] = SECTIONS[section];

  useLayoutEffect(() => addEventListener("hashchange", () => setHash(location.hash)), []);
  useLayoutEffect(() => void (document.documentElement.dataset.theme = localStorage.theme = theme), [theme]);
  useEffect(() => void (document.title = [id?.slice(0, 12), title, workspace?.name, "Forge"].filter(Boolean).join(" · ")));
  useLayoutEffect(() => (scrollTo(0, 0), main.current.focus({ preventScroll: true })), [section, id || search]);

  const query = Object.fromEntries(new URLSearchParams(search));
  return html`<header class="top">
      <div class="brand" title=${workspace?.root}><b>Forge</b> ${workspace?.name}</div>
      <nav>${Object.entries(SECTIONS).map(([name, [words]]) => html`<a href="#/${name}" aria-current=${name === section ? "page" : null}>${words}</a>`)}</nav>
      <button class="small" onClick=${() => setTheme(THEMES[(THEMES.indexOf(theme) + 1) % 3])}>Theme: ${theme}</button>
    </header>
    <main ref=${main} tabindex="-1"><${id ? One : All} key=${`${section}/${id}`} id=${id} query=${query} page=${Math.max(0, parseInt(query.page) || 0)} theme=${theme} /></main>`;
}

render(html`<${Page} />`, document.body.appendChild(document.createElement("div")));
