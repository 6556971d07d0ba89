// For the web page. scripts/lint installs ESLint under .tools, and these two with it.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["coordinator/page/vendor", ".tools", "target"] },
  js.configs.recommended,
  { files: ["coordinator/page/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["eslint.config.js"], languageOptions: { sourceType: "commonjs" } },
];
