// Tables of models: all models, or the versions of one name.

import { buildModelPath, fetchJson, sendRequest } from "./api.js";
import { renderCurlCommand } from "./curl.js";
import { createElement, createPageHeading, createSecondaryButton, createTable, renderAsync } from "./dom.js";

const MODEL_TABLE_HEADERS = ["Model", "Status", "Created", "Target", "Rows", "Accuracy", "AUC", "Log loss", ""];

export function getDisplayName(model) {
  if (model.version) return `${model.name}@${model.version}`;
  return model.name ?? model.id;
}

export function getDisplayStatus(model) {
  return model.live ? "live" : model.status;
}

export function reloadView() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function renderModelListView() {
  return [createPageHeading("Models"), renderModelTable({}, () => "")];
}

export function renderVersions(name) {
  const errorContainer = createElement("div");

  function renderPromoteButton(model, versions) {
    if (model.live || model.status !== "ready") return "";
    const isRollback = versions.some((other) => other.live && other.version > model.version);
    const label = isRollback ? `Roll back to ${model.version}` : `Promote ${model.version}`;
    return createSecondaryButton(label, () => renderAsync(errorContainer, () => promoteModel(model)));
  }

  const exampleRequest = buildPromoteRequest(`${name}@1`);
  return [renderModelTable({ name }, renderPromoteButton), errorContainer, renderCurlCommand(exampleRequest)];
}

function buildPromoteRequest(modelReference) {
  return { path: buildModelPath(modelReference, "/promote"), method: "POST" };
}

async function promoteModel(model) {
  await sendRequest(buildPromoteRequest(getDisplayName(model)));
  reloadView();
}

/** Renders a paginated table of the models that match `filter`. `renderAction(model, models)` fills the last column. */
function renderModelTable(filter, renderAction) {
  const container = createElement("div");

  async function loadPage(previousModels, cursor) {
    const query = new URLSearchParams(filter);
    if (cursor) query.set("cursor", cursor);
    const request = { path: query.size ? `models?${query}` : "models" };
    const page = await fetchJson(request);
    const models = [...previousModels, ...page.models];
    if (!models.length) {
      return createElement("p", {}, "There are no models yet. ", createElement("a", { href: "#" }, "Train one."));
    }
    const rows = models.map((model) => [...buildModelCells(model), renderAction(model, models)]);
    const showNextPage = () => renderAsync(container, () => loadPage(models, page.next));
    return [
      createTable("Models", MODEL_TABLE_HEADERS, rows),
      page.next && createSecondaryButton("More", showNextPage),
      renderCurlCommand(request),
    ];
  }

  renderAsync(container, () => loadPage([], null));
  return container;
}

function buildModelCells(model) {
  return [
    createElement("a", { href: `#models/${model.id}` }, getDisplayName(model)),
    getDisplayStatus(model),
    model.created_at && new Date(model.created_at).toLocaleString(),
    model.target,
    model.training?.rows,
    model.validation?.accuracy,
    model.validation?.auc,
    model.validation?.log_loss,
  ];
}
