// Scoring forms: one row, with an input for each feature, or an uploaded file.

import { downloadFile, fetchJson } from "./api.js";
import { renderCurlCommand } from "./curl.js";
import {
  createElement,
  createField,
  createForm,
  createNote,
  createSelect,
  createTable,
  renderAsync,
  renderWarningList,
} from "./dom.js";

const MAX_DISPLAYED_CONTRIBUTIONS = 20;
const MAX_BAR_WIDTH_REM = 8;
const OUTPUT_FILE_NAME = "scored.csv";

export function renderRowScoringForm(model) {
  const controls = new Map(model.features.map((feature) => [feature.name, createFeatureControl(feature)]));

  async function scoreRow() {
    const cells = [...controls].map(([name, control]) => [name, readControlValue(control)]);
    const request = { path: "predict", json: { model: model.id, explain: true, rows: [Object.fromEntries(cells)] } };
    const { predictions } = await fetchJson(request);
    return [renderPrediction(predictions[0], model), renderCurlCommand(request)];
  }

  const fields = [...controls].map(([name, control]) => createField(name, control));
  return renderFormWithResult(fields, "Predict", scoreRow);
}

export function renderFileScoringForm(model) {
  const fileInput = createElement("input", { type: "file", required: true });

  async function scoreFile() {
    const request = {
      path: "predict",
      file: fileInput.files[0],
      options: { model: model.id },
      headers: { Accept: "text/csv" },
    };
    await downloadFile(request, OUTPUT_FILE_NAME);
    return [createElement("p", {}, `Saved as ${OUTPUT_FILE_NAME}.`), renderCurlCommand(request)];
  }

  return renderFormWithResult([createField("Table to score", fileInput)], "Score", scoreFile);
}

/** Renders a form that, when submitted, shows the result of `loadResult` below it. */
function renderFormWithResult(fields, submitLabel, loadResult) {
  const resultContainer = createElement("div", { "aria-live": "polite" });

  function handleSubmit(event) {
    event.preventDefault();
    renderAsync(resultContainer, loadResult);
  }

  return [createForm({ onsubmit: handleSubmit }, fields, submitLabel), resultContainer];
}

function createFeatureControl(feature) {
  if (feature.levels) {
    const levels = feature.levels.filter((level) => level !== "(missing)");
    return createSelect({}, ["", ...levels]);
  }
  if (feature.type === "datetime") return createElement("input", { type: "date" });
  return createElement("input", { type: "number", step: "any", placeholder: `${feature.low} to ${feature.high}` });
}

function readControlValue(control) {
  if (control.value === "") return null;
  return control.type === "number" ? control.valueAsNumber : control.value;
}

function renderPrediction({ label, probabilities, imputed, warnings = [], explanation }, model) {
  const labelElement = createElement("strong", {}, String(label));
  const probability = probabilities[label].toFixed(3);
  const classScoreName = model.cutpoints ? "log-odds of a higher class" : `score of ${label}`;
  const scoreName = model.positive === null ? classScoreName : `log-odds of ${model.positive}`;
  return [
    createElement("p", { class: "prediction" }, labelElement, ` with probability ${probability}`),
    imputed.length > 0 && createNote(`Imputed: ${imputed.join(", ")}`),
    warnings.length > 0 && renderWarningList(warnings),
    renderExplanation(explanation, scoreName),
  ];
}

function renderExplanation({ baseline, contributions }, scoreName) {
  const entries = Object.entries(contributions);
  entries.sort(([, left], [, right]) => Math.abs(right) - Math.abs(left));
  const [, largestContribution] = entries[0];
  const maxMagnitude = Math.abs(largestContribution) || 1;

  const rows = [["(baseline)", baseline, ""]];
  for (const [name, contribution] of entries.slice(0, MAX_DISPLAYED_CONTRIBUTIONS)) {
    rows.push([name, contribution, renderContributionBar(contribution, maxMagnitude)]);
  }
  const omittedEntries = entries.slice(MAX_DISPLAYED_CONTRIBUTIONS);
  const omittedTotal = omittedEntries.reduce((total, [, contribution]) => total + contribution, 0);
  if (omittedTotal) rows.push(["(other features)", omittedTotal, ""]);
  return createTable("Explanation", ["Feature", `Contribution to the ${scoreName}`, ""], rows);
}

function renderContributionBar(contribution, maxMagnitude) {
  const widthRem = (MAX_BAR_WIDTH_REM * Math.abs(contribution)) / maxMagnitude;
  return createElement("span", { class: contribution < 0 ? "bar negative" : "bar", style: `width: ${widthRem}rem` });
}
