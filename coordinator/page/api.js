// The coordinator's API. The token goes in a header and never in a cookie, so no other site can have it sent.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const setToken = (token) => sessionStorage.setItem("token", token.trim());

/** An output's numbers stay as they were written, where the browser can do that. */
const exact = (_, value, { source } = {}) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(source) : value;

async function call(path, options) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { authorization: `Bearer ${token.replace(/[^ -~]/g, "?")}` } : {};
  const response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" });
  const text = await response.text();
  if (response.ok) return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
  throw new Refusal(response.status, text.startsWith("{") ? JSON.parse(text).error : text || response.statusText);
}

export const get = (path) => call(path);

export const post = (path, body = {}) => call(path, { method: "POST", body: JSON.stringify(body) });

export async function all(path) {
  let items = [];
  for (let offset = 0; offset != null; ) {
    const page = await get(`${path}?limit=10000&offset=${offset}`);
    [items, offset] = [items.concat(page.items), page.next];
  }
  return items;
}
