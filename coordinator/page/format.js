// Figures in words.

export const number = (amount) => Math.round(amount).toLocaleString("en");

/** "1 row", "2 rows". */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export const dollars = (usd) => (usd == null ? "price unknown" : `$${usd.toFixed(usd >= 1 ? 2 : 4).replace(/(\.\d\d)00$/, "$1")}`);

const amount = ({ tokens, usd }) => (tokens ? `${number(tokens)} tokens, ${dollars(usd)}` : "no tokens");

/** What was spent, apart from what is reserved for calls in flight. A lost call is known only at its worst case. */
export function cost({ tokens, usd, reserved, unmetered }) {
  const spent = { tokens: tokens - (reserved?.tokens ?? 0), usd: usd == null ? null : Math.max(0, usd - (reserved?.usd ?? 0)) };
  const held = reserved && (reserved.usd ? dollars(reserved.usd) : `${number(reserved.tokens)} tokens`);
  return `${unmetered ? "at most " : ""}${amount(spent)}${held ? ` so far, and ${held} reserved` : ""}`;
}

/** One of the figures of a run's `usage`. */
export const atMost = (usage, figure, format) => (usage.unmetered_calls && figure != null ? `at most ${format(figure)}` : format(figure));

export const tokens = (usage) => usage.input_tokens + usage.output_tokens;

export function time(seconds) {
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 1 ? 2 : 1))}s`;
  const [whole, minutes] = [Math.round(seconds), Math.floor(Math.round(seconds) / 60)];
  return minutes < 60 ? `${minutes}m ${whole % 60}s` : `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}

export const moment = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const words = (word) => word?.replaceAll("_", " ");

/** Text as itself, and anything else as JSON. */
export const output = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const start = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** Keeps the end, where file names differ. */
export const short = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);
