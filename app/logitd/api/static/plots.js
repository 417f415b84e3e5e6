// The plots of a model, and the controls of its effect and decision boundary plots.

import { buildModelPath, fetchObjectUrl } from "./api.js";
import { renderCurlCommand } from "./curl.js";
import { createElement, createField, createSelect, renderAsync } from "./dom.js";

export function renderPlots(model) {
  const validationPlotNames = model.validation ? ["roc", "calibration"] : [];
  const plotNames = ["importance", "effect", "coefficients", ...validationPlotNames, "convergence", "boundary"];
  const containers = new Map(plotNames.map((plotName) => [plotName, createElement("div")]));
  loadPlotsSequentially(model, containers);
  const plotGrid = createElement("div", { class: "plots" }, [...containers.values()]);
  const effectControl = renderEffectControl(model, containers.get("effect"));
  return [effectControl, plotGrid, renderBoundaryControls(model, containers.get("boundary"))];
}

function renderEffectControl(model, plotContainer) {
  const effectNames = model.effects.map((effect) => effect.name);
  const select = createSelect({}, effectNames);

  function reloadPlot() {
    const queryString = `?${new URLSearchParams({ x: select.value })}`;
    renderAsync(plotContainer, () => loadPlot(model, "effect", { queryString }));
  }

  return createElement("div", { class: "fields", onchange: reloadPlot }, [createField("Effect to plot", select)]);
}

async function loadPlotsSequentially(model, containers) {
  for (const [plotName, container] of containers) {
    await renderAsync(container, () => loadPlot(model, plotName));
  }
}

async function loadPlot(model, plotName, { queryString = "", file } = {}) {
  const request = { path: buildModelPath(model.id, `/plots/${plotName}.svg${queryString}`), file };
  const imageUrl = await fetchObjectUrl(request);
  const image = createElement("img", {
    src: imageUrl,
    alt: `The ${plotName} plot`,
    onload: () => URL.revokeObjectURL(imageUrl),
  });
  return [image, renderCurlCommand(request)];
}

function renderBoundaryControls(model, plotContainer) {
  const featureNames = ["", ...model.features.map((feature) => feature.name)];
  const xSelect = createSelect({}, featureNames);
  const ySelect = createSelect({}, featureNames);
  const fileInput = createElement("input", { type: "file" });

  function reloadPlot() {
    const query = new URLSearchParams({ x: xSelect.value, y: ySelect.value });
    const plotOptions = { queryString: `?${query}`, file: fileInput.files[0] };
    renderAsync(plotContainer, () => loadPlot(model, "boundary", plotOptions));
  }

  const fields = [
    createField("Boundary x-axis", xSelect),
    createField("Boundary y-axis", ySelect),
    createField("Table of points to plot", fileInput),
  ];
  return createElement("div", { class: "fields", onchange: reloadPlot }, fields);
}
