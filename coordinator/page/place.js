// Where the reader was in each view and what they had typed, so that Back, a link and a reload return there. It is kept for this tab alone.

const key = (address) => `place ${address}`;

const here = () => location.hash || "#/";

const read = (address) => JSON.parse(sessionStorage.getItem(key(address)) ?? "{}");

/** What was last noted under `name` in the view that is now shown, and a function that notes more of it. */
export function place(name) {
  const address = here();
  const note = (value) => sessionStorage.setItem(key(address), JSON.stringify({ ...read(address), [name]: value }));
  return [read(address)[name], note];
}
