// The training view: file selection, a preview of the parsed table, and the training options.

import { fetchJson } from "./api.js";
import { renderCurlCommand } from "./curl.js";
import {
  createElement,
  createField,
  createForm,
  createNote,
  createPageHeading,
  createSection,
  createSelect,
  createTable,
  renderAsync,
  setChildren,
} from "./dom.js";

const MAX_DISPLAYED_COLUMNS = 100;
const SAMPLE_VALUE_COUNT = 4;
const MAX_NAME_LENGTH = 64;

export function renderTrainView() {
  const fileInput = createElement("input", { type: "file", onchange: showSelectedFile });
  const formsContainer = createElement("div");

  function showSelectedFile() {
    const [file] = fileInput.files;
    if (file) setChildren(formsContainer, renderTrainingForms(file));
  }

  function handleDrop(event) {
    event.preventDefault();
    fileInput.files = event.dataTransfer.files;
    showSelectedFile();
  }

  const instructions = createElement(
    "span",
    {},
    "Drop a table here, or choose one: CSV, Excel, Parquet or JSON Lines.",
  );
  const dropZone = createElement("label", { class: "drop-zone", ondrop: handleDrop }, instructions, fileInput);
  return [createPageHeading("Train a model"), dropZone, formsContainer];
}

/** Formats the `input` object of a response, without its null, zero and empty values. */
export function describeInputFormat(input) {
  const entries = Object.entries(input).filter(([, value]) => value !== null && value !== 0 && value.length !== 0);
  return entries.map(([name, value]) => `${name.replace("_", " ")} ${JSON.stringify(value)}`).join(", ");
}

function renderTrainingForms(file) {
  const previewContainer = createElement("div");
  const commandContainer = createElement("div");
  const statusContainer = createElement("div");
  const targetSelect = createElement("select", { name: "target", required: true });
  const formatForm = createFormatForm(refreshPreview);
  const formatSummary = createElement("summary", {}, "Override the detected format");
  const formatDetails = createElement("details", {}, formatSummary, formatForm);
  const trainingFields = createTrainingFields(targetSelect, deriveModelName(file.name));
  const trainingForm = createForm({ oninput: refreshCommand, onsubmit: handleSubmit }, trainingFields, "Train");

  function buildTrainRequest() {
    return { path: "train", file, options: { ...readFormValues(trainingForm), ...readFormValues(formatForm) } };
  }

  function refreshCommand() {
    setChildren(commandContainer, renderCurlCommand(buildTrainRequest()));
  }

  function refreshPreview() {
    renderAsync(previewContainer, loadPreview);
  }

  async function loadPreview() {
    const request = { path: "preview", file, options: readFormValues(formatForm) };
    const preview = await fetchJson(request).catch((error) => {
      formatDetails.open = true;
      throw error;
    });
    setTargetOptions(targetSelect, preview.columns);
    refreshCommand();
    return [renderPreview(preview), renderCurlCommand(request)];
  }

  function handleSubmit(event) {
    event.preventDefault();
    setChildren(statusContainer, createElement("progress", { "aria-label": "Uploading" }));
    renderAsync(statusContainer, submitJob);
  }

  async function submitJob() {
    const submitButton = trainingForm.querySelector("button");
    submitButton.disabled = true;
    try {
      const job = await fetchJson({ ...buildTrainRequest(), headers: { prefer: "wait=1" } });
      location.hash = `models/${job.id}`;
    } finally {
      submitButton.disabled = false;
    }
  }

  refreshPreview();
  return [
    createSection("Preview", previewContainer, formatDetails),
    createSection("Training options", trainingForm, statusContainer, commandContainer),
  ];
}

function createFormatForm(onchange) {
  const fields = [
    createField("Header", createSelect({ name: "header" }, ["", "true", "false"])),
    createField("Delimiter", createSelect({ name: "delimiter" }, ["", "comma", "semicolon", "tab", "bar", "space"])),
    createField("Decimal separator", createSelect({ name: "decimal" }, ["", ".", ","])),
    createField("Day first", createSelect({ name: "day_first" }, ["", "true", "false"])),
    createTextField("Rows to skip", { name: "skip_rows" }),
    createTextField("Encoding", { name: "encoding" }),
    createTextField("Sheet", { name: "sheet" }),
    createTextField("Missing-value tokens", { name: "missing_values", placeholder: "-999, unknown" }),
  ];
  return createElement("form", { class: "fields", onchange, onsubmit: (event) => event.preventDefault() }, fields);
}

function createTrainingFields(targetSelect, defaultName) {
  return [
    createField("Target column", targetSelect),
    createTextField("Name", { name: "name", value: defaultName }),
    createTextField("Positive class", { name: "positive", placeholder: "last in sorted order" }),
    createField("Imputation", createSelect({ name: "missing" }, ["zero", "mean", "drop", "similar", "regression"])),
    createTextField("Penalty strength (l2)", { name: "l2", placeholder: "auto; 0 for p-values" }),
    createTextField("Excluded columns", { name: "ignore", placeholder: "column, column" }),
    createTextField("Categorical columns", { name: "categorical", placeholder: "column, column" }),
  ];
}

function createTextField(label, attributes) {
  return createField(label, createElement("input", attributes));
}

function readFormValues(form) {
  return Object.fromEntries(new FormData(form));
}

function deriveModelName(fileName) {
  const stem = fileName.replace(/\..*$/, "");
  const sanitizedStem = stem.replace(/[^\w.-]+/g, "-");
  const name = sanitizedStem.replace(/^[^a-z0-9]+/i, "");
  return name.slice(0, MAX_NAME_LENGTH);
}

/** Lists `columns` in `targetSelect`. It keeps the selected column if that still exists, or else selects the last. */
function setTargetOptions(targetSelect, columns) {
  const names = columns.map((column) => column.name);
  const selectedName = names.includes(targetSelect.value) ? targetSelect.value : names.at(-1);
  const options = names.map((name) => createElement("option", { value: name, selected: name === selectedName }, name));
  setChildren(targetSelect, options);
}

function renderPreview({ input, columns, rows }) {
  const sampleRows = rows.slice(0, SAMPLE_VALUE_COUNT);
  const tableRows = columns.slice(0, MAX_DISPLAYED_COLUMNS).map((column, index) => {
    const sampleValues = sampleRows.map((row) => row[index] ?? "");
    return [column.name, column.type, column.missing, sampleValues.join(" · "), column.note ?? ""];
  });
  const isTruncated = tableRows.length < columns.length;
  const truncationText = isTruncated && `. The first ${tableRows.length} of ${columns.length} columns:`;
  return [
    createNote(describeInputFormat(input), truncationText),
    createTable("Columns", ["Column", "Type", "Missing", "First values", ""], tableRows),
  ];
}
