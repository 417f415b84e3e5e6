// The view of one model: its training progress, or its metrics, warnings, effects, odds ratios, plots and actions.

import { buildModelPath, downloadFile, fetchJson, sendRequest } from "./api.js";
import { renderCurlCommand } from "./curl.js";
import {
  createElement,
  createNote,
  createPageHeading,
  createSecondaryButton,
  createSection,
  createTable,
  formatNumber,
  renderAsync,
  renderError,
  renderWarningList,
} from "./dom.js";
import { renderPlots } from "./plots.js";
import { renderFileScoringForm, renderRowScoringForm } from "./score.js";
import { describeInputFormat } from "./train.js";
import { getDisplayName, getDisplayStatus, reloadView, renderVersions } from "./versions.js";

const MAX_DISPLAYED_COEFFICIENTS = 300;
const MAX_DISPLAYED_EFFECTS = 20;
const MAX_DISPLAYED_WARNINGS = 300;
const FIRST_POLL_DELAY_MS = 200;
const POLL_INTERVAL_MS = 400;
const EXPORT_FORMATS = ["json", "sql", "onnx", "csv"];

export async function renderModelView(modelId) {
  const request = { path: buildModelPath(modelId) };
  const model = await fetchJson(request);
  const statusBadge = createElement("span", { class: "badge" }, getDisplayStatus(model));
  const heading = createPageHeading(getDisplayName(model), " ", statusBadge);
  if (model.status === "failed") {
    return [heading, renderError(model.error.detail), createElement("a", { href: "#" }, "Train again")];
  }
  if (model.status !== "ready") return [heading, renderProgress(model)];

  const warnings = model.warnings.slice(0, MAX_DISPLAYED_WARNINGS);
  return [
    heading,
    renderSummary(model),
    renderValidation(model.validation),
    warnings.length > 0 && createSection("Warnings", renderWarningList(warnings)),
    createSection("Effects", renderEffects(model.effects)),
    createSection("Odds ratios", renderOddsRatios(model), renderReferences(model), renderCurlCommand(request)),
    createSection("Plots", renderPlots(model)),
    createSection("Score a row", renderRowScoringForm(model)),
    createSection("Score a file", renderFileScoringForm(model)),
    model.name && createSection("Versions", renderVersions(model.name)),
    createSection("Export or delete", renderActions(model)),
    createNote(`Input format: ${describeInputFormat(model.input)}`),
  ];
}

function renderProgress(model) {
  const path = buildModelPath(model.id);
  const progressBar = createElement("progress", { value: model.progress, "aria-label": "Training" });
  const cancelRequest = { path, method: "DELETE" };

  async function pollProgress() {
    const { progress } = await fetchJson({ path }).catch(() => ({}));
    if (!progressBar.isConnected) return;
    if (progress === undefined) {
      reloadView();
      return;
    }
    progressBar.value = progress;
    setTimeout(pollProgress, POLL_INTERVAL_MS);
  }

  async function cancelJob() {
    try {
      await sendRequest(cancelRequest);
    } finally {
      location.hash = "";
    }
  }

  setTimeout(pollProgress, FIRST_POLL_DELAY_MS);
  return [progressBar, createSecondaryButton("Cancel", cancelJob), renderCurlCommand(cancelRequest)];
}

function renderSummary({ target, positive, classes, features, training }) {
  const outcome = positive === null ? `one of ${classes.length} classes` : `whether it is ${positive}`;
  const tableSize = `${formatNumber(features.length)} features and ${formatNumber(training.rows)} rows`;
  return createElement("p", {}, `Predicts ${target}, ${outcome}, from ${tableSize}.`);
}

function renderValidation(validation) {
  if (!validation) return createNote("This model was not validated.");
  const metrics = [
    renderMetric("Accuracy", validation.accuracy),
    renderMetric("AUC", validation.auc),
    renderMetric("Log loss", validation.log_loss),
    renderMetric("Brier", validation.brier),
  ];
  return [
    createElement("dl", { class: "metrics" }, metrics),
    createNote(`Computed on ${formatNumber(validation.rows)} held-out rows (${validation.method}).`),
    validation.baseline && renderBaseline(validation.baseline),
  ];
}

function renderBaseline({ accuracy, log_loss: logLoss }) {
  const metrics = `accuracy ${accuracy.toFixed(3)} and log loss ${logLoss.toFixed(3)}`;
  return createNote(`The baseline, which always predicts the class frequencies, has ${metrics}.`);
}

function renderMetric(name, value) {
  return createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value?.toFixed(3) ?? "–"));
}

function renderEffects(effects) {
  const rows = effects.slice(0, MAX_DISPLAYED_EFFECTS).map(({ name, kind, importance }) => [name, kind, importance]);
  const isTruncated = rows.length < effects.length;
  return [
    createTable("Effects", ["Effect", "Kind", "Importance"], rows),
    isTruncated && createNote(`The ${rows.length} most important of ${formatNumber(effects.length)} effects.`),
    createNote("Importance is the standard deviation of an effect's contribution to the log-odds."),
  ];
}

function renderOddsRatios({ coefficients, cutpoints, positive, training }) {
  const isMulticlass = positive === null && !cutpoints;
  const hasIntervals = training.intervals;
  const headers = ["Term", "Odds ratio"];
  if (isMulticlass) headers.unshift("Class");
  if (hasIntervals) headers.push("95% CI low", "95% CI high", "p-value");

  const entries = coefficients.filter((entry) => !entry.reference && !entry.knot);
  const rows = entries.slice(0, MAX_DISPLAYED_COEFFICIENTS).map((entry) => {
    const row = [entry.term, entry.odds_ratio];
    if (isMulticlass) row.unshift(String(entry.class));
    if (hasIntervals) row.push(entry.odds_ratio_low, entry.odds_ratio_high, entry.p_value);
    return row;
  });
  const isTruncated = rows.length < entries.length;
  return [
    createTable("Odds ratios", headers, rows),
    isTruncated && createNote(`The first ${rows.length} of ${formatNumber(entries.length)} odds ratios.`),
    coefficients.some((entry) => entry.knot) && createNote("Curves have no odds ratios, so they are omitted."),
    !hasIntervals && createNote("Confidence intervals and p-values require an unpenalized optimum: train with l2=0."),
  ];
}

function renderReferences({ features, classes, cutpoints, positive }) {
  const levels = features
    .filter((feature) => "reference" in feature)
    .map(({ name, reference }) => `${name}=${reference}`);
  return [
    levels.length > 0 && createNote(`Reference levels: ${levels.join(", ")}.`),
    positive === null && !cutpoints && createNote(`Reference class: ${classes[0]}.`),
    cutpoints && createNote(`Each odds ratio is for a higher class: ${classes.join(" < ")}.`),
    cutpoints &&
      createTable(
        "Cutpoints",
        ["Cutpoint", "Value"],
        cutpoints.map(({ term, value }) => [term, value]),
      ),
  ];
}

function renderActions(model) {
  const displayName = getDisplayName(model);
  const resultContainer = createElement("div");

  async function exportModel(format) {
    const request = { path: buildModelPath(model.id, `/export?format=${format}`) };
    await downloadFile(request, `${displayName}.${format}`);
    return renderCurlCommand(request);
  }

  async function deleteModel() {
    const request = { path: buildModelPath(model.id), method: "DELETE" };
    if (confirm(`Delete ${displayName} permanently?`)) {
      await sendRequest(request);
      location.hash = "models";
    }
    return renderCurlCommand(request);
  }

  function createActionButton(label, runAction) {
    return createSecondaryButton(label, () => renderAsync(resultContainer, runAction));
  }

  const exportButtons = EXPORT_FORMATS.map((format) =>
    createActionButton(`Export ${format.toUpperCase()}`, () => exportModel(format)),
  );
  return [createElement("p", {}, exportButtons, createActionButton("Delete", deleteModel)), resultContainer];
}
