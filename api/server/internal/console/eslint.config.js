import js from "@eslint/js";
import globals from "globals";

const markup = "Text goes on the page only through text nodes: use h() in ui/dom.js.";

export default [
  js.configs.recommended,
  {
    languageOptions: { ecmaVersion: 2024, globals: globals.browser },
    linterOptions: { reportUnusedDisableDirectives: "error" },
    rules: {
      "eqeqeq": "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-script-url": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "srcdoc"]
          .map((property) => ({ property, message: markup })),
        { object: "document", property: "write", message: markup },
      ],
    },
  },
  {
    // The verifier works from values alone.
    files: ["web/verify/**"],
    rules: {
      "no-restricted-globals": ["error", "fetch", "document", "window", "location", "localStorage"],
      "no-restricted-imports": ["error", { patterns: ["../*"] }],
    },
  },
];
