// Renders a request object of api.js as the equivalent curl command.

import { listNonemptyOptions } from "./api.js";
import { getApiKey } from "./auth.js";
import { createElement } from "./dom.js";

export function renderCurlCommand(request) {
  const attributes = { class: "curl", tabindex: 0, "aria-label": "Equivalent curl command" };
  return createElement("pre", attributes, buildCurlCommand(request));
}

function buildCurlCommand({ path, method, json, file, options, headers = {} }) {
  const url = new URL(path, location.href);
  const tokens = ["curl", quoteShellArgument(url.href)];
  if (method) tokens.push("-X", method);
  if (getApiKey()) tokens.push("-H", '"Authorization: Bearer $LOGITD_API_KEY"');
  for (const [name, value] of Object.entries(headers)) {
    tokens.push("-H", quoteShellArgument(`${name}: ${value}`));
  }
  if (json) tokens.push("--json", quoteShellArgument(JSON.stringify(json)));
  if (file) {
    const fileName = /[;,"]/.test(file.name) ? JSON.stringify(file.name) : file.name;
    tokens.push("-F", quoteShellArgument(`file=@${fileName}`));
  }
  for (const [name, value] of listNonemptyOptions(options)) {
    // With -F, curl reads a value that starts with @ or < from a file.
    const flag = /^[\w.-]+$/.test(value) ? "-F" : "--form-string";
    tokens.push(flag, quoteShellArgument(`${name}=${value}`));
  }
  return tokens.join(" ");
}

function quoteShellArgument(text) {
  if (/^[\w@%+=:,./-]+$/.test(text)) return text;
  const escapedText = text.replaceAll("'", "'\\''");
  return `'${escapedText}'`;
}
