// Fields for money, tokens and other numbers.

import { Mistake } from "./actions.js";
import { h } from "./dom.js";
import { dollars, number } from "./format.js";

/** Digits, and at most a decimal point. A comma or a space means one thing in one country and another in the next. */
export const DECIMAL = /^(\d+(\.\d+)?|\.\d+)$/;
export const WHOLE = /^\d{1,15}$/;

/** `read` is given what was typed, if anything was, and gives the value to send. */
export function field(name, label, placeholder, read = (text) => text) {
  const input = h("input", { name, placeholder, class: "amount", autocomplete: "off" });
  return { input, element: h("label", {}, `${label} `, input), read: () => (input.value.trim() ? read(input.value.trim()) : undefined) };
}

export function numberIn(text, pattern, example) {
  if (!pattern.test(text)) throw new Mistake(`“${text}” is not plainly a number. Write it like ${example}.`);
  return Number(text);
}

export const usdIn = (text) => numberIn(text.replace(/^\$/, ""), DECIMAL, "12.50");

export const tokensIn = (text) => numberIn(text, WHOLE, "100000");

export const inTokens = (count) => `${number(count)} tokens`;

/** Such as "$5.00 and 1,000 tokens". */
export const budgetInWords = ({ usd, tokens }) => [usd && dollars(usd), tokens && inTokens(tokens)].filter(Boolean).join(" and ");
