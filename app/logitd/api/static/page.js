// The entry point: renders the view that the URL fragment selects.

import { renderAsync } from "./dom.js";
import { renderModelView } from "./model.js";
import { renderTrainView } from "./train.js";
import { renderModelListView } from "./versions.js";

const mainElement = document.querySelector("main");

async function renderCurrentView() {
  const [viewName, modelId] = location.hash.slice(1).split("/");
  if (viewName !== "models") return renderTrainView();
  if (modelId) return renderModelView(decodeURIComponent(modelId));
  return renderModelListView();
}

async function handleNavigation() {
  await renderAsync(mainElement, renderCurrentView);
  mainElement.querySelector("h1")?.focus();
}

// By default, the browser navigates to a file that is dropped outside a file input.
function preventDropNavigation(event) {
  if (event.target.type !== "file") event.preventDefault();
}

addEventListener("hashchange", handleNavigation);
addEventListener("dragover", preventDropNavigation);
addEventListener("drop", preventDropNavigation);
renderAsync(mainElement, renderCurrentView);
