// Creates DOM elements. Children are appended as nodes or as text, so user data is never parsed as HTML.

/** Creates an element. An attribute named `on*` adds an event listener, and false, null or undefined omits it. */
export function createElement(tagName, attributes = {}, ...children) {
  const element = document.createElement(tagName);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (isRendered(value)) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  setChildren(element, ...children);
  return element;
}

/** Replaces the children of `element`. Nested arrays are flattened, and false, null and undefined are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isRendered));
}

function isRendered(value) {
  return value != null && value !== false;
}

const latestRenderTokens = new WeakMap();

/** Renders the result of `loadContent`, or its error, in `container`. A later call for `container` supersedes it. */
export async function renderAsync(container, loadContent) {
  const renderToken = Symbol();
  latestRenderTokens.set(container, renderToken);
  container.setAttribute("aria-busy", "true");
  const content = await loadContent().catch((error) => renderError(error.message));
  if (latestRenderTokens.get(container) !== renderToken) return;
  container.removeAttribute("aria-busy");
  setChildren(container, content);
}

export function formatNumber(value) {
  const magnitude = Math.abs(value);
  if (Number.isInteger(value) && magnitude < 1e15) return value.toLocaleString("en");
  if (magnitude < 1e-4 || magnitude >= 1e6) return value.toExponential(2);
  // An odds ratio for a feature in small units is close to 1, so keep two digits of the difference.
  const distanceFromOne = Math.abs(value - 1);
  if (distanceFromOne < 0.01) return value.toFixed(1 - Math.floor(Math.log10(distanceFromOne)));
  return String(Number(value.toPrecision(4)));
}

function formatCell(value) {
  if (value instanceof Node) return value;
  if (typeof value === "number") return formatNumber(value);
  return String(value ?? "–");
}

export function createTable(label, headers, rows) {
  const isNumericColumn = headers.map((_, index) => rows.some((row) => typeof row[index] === "number"));

  function createRow(cellTagName, values) {
    const cells = values.map((value, index) =>
      createElement(cellTagName, { class: isNumericColumn[index] && "number" }, formatCell(value)),
    );
    return createElement("tr", {}, cells);
  }

  const head = createElement("thead", {}, createRow("th", headers));
  const bodyRows = rows.map((row) => createRow("td", row));
  const table = createElement("table", {}, head, createElement("tbody", {}, bodyRows));
  return createElement("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label }, table);
}

/** Creates a heading that the router can focus after navigation. */
export function createPageHeading(...children) {
  return createElement("h1", { tabindex: -1 }, children);
}

export function createSection(title, ...children) {
  return createElement("section", {}, createElement("h2", {}, title), children);
}

export function createNote(...children) {
  return createElement("p", { class: "note" }, children);
}

export function createField(label, control) {
  return createElement("label", {}, createElement("span", {}, label), control);
}

export function createSelect(attributes, values) {
  const options = values.map((value) => createElement("option", { value }, value));
  return createElement("select", attributes, options);
}

export function createSecondaryButton(label, onclick) {
  return createElement("button", { class: "secondary", onclick }, label);
}

export function createForm(attributes, fields, submitLabel) {
  const fieldGrid = createElement("div", { class: "fields" }, fields);
  return createElement("form", attributes, fieldGrid, createElement("button", {}, submitLabel));
}

export function renderError(message) {
  return createElement("p", { class: "error", role: "alert" }, message);
}

export function renderWarningList(warnings) {
  return createElement("ul", { class: "warnings" }, warnings.map(renderWarning));
}

function renderWarning({ column, message }) {
  const columnPrefix = column && createElement("strong", {}, `${column}: `);
  return createElement("li", {}, columnPrefix, message);
}
