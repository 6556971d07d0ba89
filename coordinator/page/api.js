// The coordinator's API. The token goes in a header and never in a cookie, so no other site can have it sent.

/** The status of a request that got no answer. */
export const UNANSWERED = 0;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => Boolean(sessionStorage.getItem("token"));

export const setToken = (token) => sessionStorage.setItem("token", token.trim());

/** Also forgets what was typed. */
export const signOut = () => sessionStorage.clear();

/** An output's numbers stay as they were written, where the browser can do that. */
const exact = (_, value, { source } = {}) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(source) : value;

function parse(text) {
  try {
    return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
  } catch {
    return undefined;
  }
}

/** The API words its refusals for the command line, and a proxy in front of it may send a whole page. */
function explain(status, problem) {
  if (status === 401) return "That token was not accepted.";
  if (status === 403 && problem?.error?.startsWith("this token can only read")) return "This token can only read. Sign out, and sign in with one that can write.";
  if (status === 413 && !problem?.error) return "That is more than the coordinator, or a proxy before it, accepts. Split it, or ask the fleet's operator.";
  if (typeof problem?.error !== "string") return `The coordinator cannot be reached (HTTP ${status}).`;
  const message = problem.error.replace(/; `muster [^`]*` [^;]*$/, "").replaceAll("`", "");
  return message.replace(/^(the|there|it|this|no|another) /, (word) => word[0].toUpperCase() + word.slice(1));
}

/** A read that has not begun to answer in this time is sent again. It doubles each time, for a coordinator that is only slow. */
const FIRST_PATIENCE = 5000;
/** The API itself waits 30 seconds for a leader. */
const WRITE_PATIENCE = 45_000;
/** For a request that goes through all of a file or a run. */
const SLOW_PATIENCE = 600_000;
const patience = new Map();

/** With `isFile`, a success gives its bytes. */
async function call(path, { isFile, ...options }, milliseconds) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { authorization: `Bearer ${token.replace(/[^ -~]/g, "?")}` } : {};
  const stall = new AbortController();
  let timer = setTimeout(() => stall.abort(), milliseconds);
  let response, text;
  try {
    response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store", signal: stall.signal });
    clearTimeout(timer);
    timer = setTimeout(() => stall.abort(), 2 * milliseconds);
    if (isFile && response.ok) return await response.blob();
    text = await response.text();
  } catch {
    if (stall.signal.aborted) patience.set(path, Math.min(2 * milliseconds, 80_000));
    throw new Refusal(UNANSWERED, "The coordinator does not answer.");
  } finally {
    clearTimeout(timer);
  }
  const answer = parse(text);
  if (response.ok && answer !== undefined) return answer;
  // A proxy's own 404 says nothing of the run.
  const isOurs = answer?.error !== undefined || response.status === 401;
  throw new Refusal(isOurs ? response.status : UNANSWERED, explain(response.status, answer));
}

export const get = (path, { isSlow } = {}) => call(path, {}, isSlow ? SLOW_PATIENCE : (patience.get(path) ?? FIRST_PATIENCE));

export const post = (path, body = {}, { isSlow } = {}) =>
  call(path, { method: "POST", body: JSON.stringify(body) }, isSlow ? SLOW_PATIENCE : WRITE_PATIENCE);

export const download = (path) => call(path, { isFile: true }, SLOW_PATIENCE);

/** Those of `query` that are undefined are left out. */
export async function sendFile(query, file) {
  // A browser will not read a file that has been saved again since it was chosen, and `fetch` would not say why.
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error(`${query.name} has changed or moved since it was dropped. Drop it again.`);
  });
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return call(`files?${new URLSearchParams(given)}`, { method: "POST", body: file }, SLOW_PATIENCE);
}

export async function all(path) {
  let items = [];
  for (let offset = 0; offset != null; ) {
    const page = await get(`${path}?limit=10000&offset=${offset}`);
    items = items.concat(page.items);
    offset = page.next;
  }
  return items;
}
