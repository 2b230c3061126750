// Everything that the page knows comes through here, and it keeps none of it.
import { useEffect, useRef, useState } from "./vendor.js";

const token = new URLSearchParams(location.search).get("token");
const AWAY = { message: "Forge's server cannot be reached.", hint: "Start it again with: forge ui", away: true };

export const address = (path, query) => `/api/${path}?${new URLSearchParams({ ...query, token })}`;
export const newId = () => crypto.randomUUID().replaceAll("-", "").slice(0, 20);

async function request(url, options) {
  const response = await fetch(url, options).catch(() => Promise.reject(AWAY));
  if (response.ok) return response;
  throw (await response.json().catch(() => ({}))).error ?? AWAY;
}

const json = (response) => response.json().catch(() => Promise.reject(AWAY));
export const get = (path, query) => request(address(path, query)).then(json);
export const getText = async (path) => (await request(address(path))).text();
export const post = (path, body) => request(address(path), { method: "POST", body: JSON.stringify(body) }).then(json);
export const send = (kind, session_id, payload, command_id = newId()) => post("commands", { kind, session_id, command_id, payload });

/**
 * Loads a projection, and again `every` so many milliseconds or when `version` changes. The last good one stays, with
 * `isStale` while it answers another query than the present one. Without a `path` nothing is loaded yet.
 */
export function useView(path, query = {}, { every, version } = {}) {
  const asked = address(path, query);
  const [found, setFound] = useState({});
  const reload = useRef();
  useEffect(() => {
    let timer, isLoading = false, isWanted = false, isOver = false;
    // One request at a time, so that a burst of events neither floods the server nor discards each answer.
    async function load() {
      clearTimeout(timer);
      if (!path || isOver || (isWanted = isLoading)) return;
      isLoading = true;
      const next = await get(path, query).then((data) => ({ data, asked, error: null }), (error) => ({ error }));
      isLoading = false;
      if (isOver) return;
      setFound((old) => ({ ...old, ...next }));
      if (isWanted) load();
      else if (every || next.error?.away) timer = setTimeout(poll, every ?? 1000);
    }
    const poll = () => document.hidden || load();
    const onSeen = () => (every || timer) && poll();
    (reload.current = load)();
    document.addEventListener("visibilitychange", onSeen);
    return () => ((isOver = true), clearTimeout(timer), document.removeEventListener("visibilitychange", onSeen));
  }, [asked, every]);
  const last = useRef(version);
  useEffect(() => void (version !== last.current && ((last.current = version), reload.current())), [version]);
  return { data: found.data, error: found.error, isStale: Boolean(found.data) && found.asked !== asked, reload: () => reload.current() };
}

/** Runs a command. One that may have arrived keeps its id, so that trying again repeats nothing. */
export function useAction() {
  const [state, setState] = useState({});
  const id = useRef(newId());
  async function run(act) {
    setState({ isBusy: true });
    try {
      await act(id.current);
      id.current = newId();
      setState({});
    } catch (error) {
      if (!error.away) id.current = newId();
      setState({ error });
    }
  }
  return { ...state, run };
}

/** Gives each of a Session's events past `seq` to `hear` once and in order, across lost connections. Returns how to stop. */
export function follow(sessionId, hear, onTrouble, seq = 0) {
  let source, timer, isOver = false;
  const hangUp = () => (source?.close(), clearTimeout(timer));
  const again = (error) => (hangUp(), onTrouble(error), (timer = setTimeout(connect, error && !error.away ? 5000 : 500)));
  function connect() {
    hangUp();
    // A browser allows six connections to a server, so a tab that nobody sees gives up its own.
    if (isOver || document.hidden) return;
    source = new EventSource(address(`sessions/${sessionId}/events`, { after_seq: seq }));
    source.onopen = () => onTrouble(null);
    // A stream does not tell why it was refused, and a plain request does.
    source.onerror = () => (hangUp(), get(`sessions/${sessionId}`).then(() => again(null), again));
    source.addEventListener("failure", (frame) => again(JSON.parse(frame.data).error));
    source.addEventListener("end", () => ((isOver = true), hangUp()));
    source.onmessage = (frame) => {
      const event = JSON.parse(frame.data);
      if (event.seq > seq + 1) return connect();
      if (event.seq > seq) (seq = event.seq), hear(event);
    };
  }
  connect();
  document.addEventListener("visibilitychange", connect);
  return () => ((isOver = true), hangUp(), document.removeEventListener("visibilitychange", connect));
}
