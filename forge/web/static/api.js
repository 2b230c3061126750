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

export const get = async (path, query) => (await request(address(path, query))).json();
export const getText = async (path) => (await request(address(path))).text();
export const post = async (path, body) => (await request(address(path), { method: "POST", body: JSON.stringify(body) })).json();
export const send = (kind, session_id, payload, command_id = newId()) => post("commands", { kind, session_id, command_id, payload });

/** Loads a projection, and again `every` so many milliseconds or when `version` changes. The last good one stays. */
export function useView(path, query = {}, { every, version } = {}) {
  const [found, setFound] = useState({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    let timer, isOver = false;
    async function load(isFirst) {
      let failed;
      if (isFirst || !document.hidden) {
        try {
          const data = await get(path, query);
          if (!isOver) setFound({ data });
        } catch (error) {
          failed = error;
          if (!isOver) setFound((old) => ({ data: old.data, error }));
        }
      }
      if (!isOver && (every || failed?.away)) timer = setTimeout(load, every ?? 1000);
    }
    load(true);
    return () => ((isOver = true), clearTimeout(timer));
  }, [path, JSON.stringify(query), every, version, round]);
  return { ...found, reload: () => setRound((n) => n + 1) };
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

/** Gives each of a Session's events to `hear` once and in order, across lost connections. Returns how to stop. */
export function follow(sessionId, hear, onTrouble) {
  let seq = 0, source, timer, isOver = false;
  const hangUp = () => (source?.close(), clearTimeout(timer));
  const again = (error) => (hangUp(), onTrouble(error), (timer = setTimeout(connect, 500)));
  function connect() {
    hangUp();
    // A browser allows six connections to a server, so a tab that nobody sees gives up its own.
    if (isOver || document.hidden) return;
    source = new EventSource(address(`sessions/${sessionId}/events`, { after_seq: seq }));
    source.onopen = () => onTrouble(null);
    source.onerror = () => again(AWAY);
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
  return () => (hangUp(), document.removeEventListener("visibilitychange", connect));
}
