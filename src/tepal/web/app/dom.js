// DOM helpers. All text is inserted as text nodes, never as HTML.

const PAGE_SIZE = 100;
const renderKeys = new WeakMap();

export const getElement = (id) => document.getElementById(id);

const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

/** Create an element from a `selector` such as "p.muted". Falsy `children` are skipped. */
export function createElement(selector, properties, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tagName), properties);
  element.classList.add(...classNames);
  element.append(...flattenChildren(children));
  return element;
}

export function createIcon(name) {
  const [icon, reference] = ["svg", "use"].map((tagName) => document.createElementNS("http://www.w3.org/2000/svg", tagName));
  icon.classList.add("icon");
  reference.setAttribute("href", `#icon-${name}`);
  icon.append(reference);
  return icon;
}

export const createButton = (label, onclick, className) =>
  createElement(className ? `button.${className}` : "button", { type: "button", onclick }, label);

export const createBusyLine = (text) => createElement("p.inline", {}, createElement("span.spinner"), text);

/** Replace the children of `container` only if the JSON of `key` changed, which preserves focus and scroll offsets. */
export function renderIfChanged(container, key, createChildren) {
  const serializedKey = JSON.stringify(key);
  if (renderKeys.get(container) === serializedKey) return;
  renderKeys.set(container, serializedKey);
  container.replaceChildren(...flattenChildren([createChildren()]));
}

/** Create a list that renders PAGE_SIZE `items` at a time with `createRow(item, index)`. */
export function createPagedList(items, createRow) {
  const list = createElement("ul");
  const moreButton = createButton("Show more", appendPage);
  function appendPage() {
    const start = list.children.length;
    list.append(...items.slice(start, start + PAGE_SIZE).map((item, offset) => createElement("li", {}, createRow(item, start + offset))));
    moreButton.hidden = list.children.length === items.length;
  }
  appendPage();
  return createElement("div.list", {}, list, moreButton);
}

export function downloadBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 600_000); // a browser may first ask where to save it
}
