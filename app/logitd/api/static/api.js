// Sends requests to the public API. A request is an object `{ path, method, json, file, options, headers }`, in which
// only `path` is required. curl.js renders the same object as a command.

import { getApiKey, promptForApiKey } from "./auth.js";
import { createElement } from "./dom.js";

const API_KEY_ERROR_CODES = ["no_key", "predict_key"];
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

export function buildModelPath(model, suffix = "") {
  return `models/${encodeURIComponent(model)}${suffix}`;
}

export function listNonemptyOptions(options = {}) {
  return Object.entries(options).filter(([, value]) => value !== "" && value != null);
}

/** Resolves to a successful response, or throws the error's detail. After an API key error, it prompts and retries. */
export async function sendRequest(request) {
  const apiKey = getApiKey();
  const body = buildBody(request);
  const method = request.method ?? (body ? "POST" : "GET");
  const headers = buildHeaders(request, apiKey);
  const response = await fetch(request.path, { method, body, headers }).catch(() => {
    throw new Error(
      "The service cannot be reached, or the file has changed since it was selected. Check both, and retry.",
    );
  });
  if (response.ok) return response;

  const problemDetails = await response
    .json()
    .catch(() => ({ detail: `The service responded with status ${response.status}.` }));
  if (API_KEY_ERROR_CODES.includes(problemDetails.code)) {
    // A concurrent request may have prompted for a new key already.
    const hasNewKey = apiKey !== getApiKey() || (await promptForApiKey());
    if (hasNewKey) return sendRequest(request);
  }
  throw new Error(problemDetails.detail);
}

export async function fetchJson(request) {
  const response = await sendRequest(request);
  return response.json();
}

/** Resolves to an object URL for the response body. The caller must revoke it. */
export async function fetchObjectUrl(request) {
  const response = await sendRequest(request);
  return URL.createObjectURL(await response.blob());
}

export async function downloadFile(request, fileName) {
  const objectUrl = await fetchObjectUrl(request);
  createElement("a", { href: objectUrl, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(objectUrl), DOWNLOAD_URL_LIFETIME_MS);
}

function buildBody({ json, file, options }) {
  if (!file) return json && JSON.stringify(json);
  const formData = new FormData();
  for (const [name, value] of listNonemptyOptions(options)) formData.append(name, value);
  formData.append("file", file);
  return formData;
}

function buildHeaders(request, apiKey) {
  const headers = { ...request.headers };
  if (request.json) headers["content-type"] = "application/json";
  if (apiKey) headers.authorization = `Bearer ${apiKey}`;
  return headers;
}
