// Prompts for the API key, and stores it for the lifetime of the browser tab.

import { createElement, createField } from "./dom.js";

const STORAGE_KEY = "logitd-key";

let pendingPrompt = null;

export function getApiKey() {
  return sessionStorage.getItem(STORAGE_KEY);
}

/** Resolves to true if the user entered a key. Concurrent callers share one dialog. */
export function promptForApiKey() {
  pendingPrompt ??= new Promise((resolve) => {
    const keyInput = createElement("input", {
      type: "password",
      required: true,
      pattern: "[ -~]+",
      autocomplete: "off",
    });
    const dialog = createKeyDialog(keyInput);
    dialog.addEventListener("close", () => {
      const hasKey = Boolean(keyInput.value);
      if (hasKey) sessionStorage.setItem(STORAGE_KEY, keyInput.value.trim());
      dialog.remove();
      pendingPrompt = null;
      resolve(hasKey);
    });
    document.body.append(dialog);
    dialog.showModal();
  });
  return pendingPrompt;
}

function createKeyDialog(keyInput) {
  const reason = getApiKey() ? "That API key was rejected. " : "This service requires an API key. ";
  const message = createElement("p", {}, reason, createElement("code", {}, "logitd key"), " prints it.");
  const submitButton = createElement("button", {}, "Use this key");
  const form = createElement("form", { method: "dialog" }, message, createField("API key", keyInput), submitButton);
  return createElement("dialog", { "aria-label": "API key" }, form);
}
