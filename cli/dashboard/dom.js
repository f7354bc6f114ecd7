// DOM helpers. Every string becomes a text node or an attribute's value, never markup.

export const $ = (selector, root = document) => root.querySelector(selector);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The page's policy forbids the style attribute, though not its properties.
    if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name === "tone" ? "data-tone" : name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replaces only what differs, so that a selection, the focus and a scroll position survive.
export function update(parent, ...children) {
  const wanted = children.flat().filter(Boolean);
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    const node = typeof child === "string" ? new Text(child) : child;
    if (!old) parent.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) update(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// A user's text, isolated so that its writing direction cannot affect its neighbours.
export const quoted = (text, className = "") => html("bdi", { class: className, title: text }, text);

export const faint = (text) => html("span", { class: "faint" }, text);
export const badge = (text, tone) => html("span", { class: "badge", tone }, text);

// A link that filters the session list. lists.js handles the click.
export const sessionsLink = (label, { q = "", among = "" }) =>
  html("button", { class: "link", "data-q": q, "data-among": among }, quoted(label));

// `columns` maps each heading to a function that makes a row's cell.
export function updateTable(table, columns, rows, whenEmpty) {
  const cells = Object.values(columns);
  const line = (row) => html("tr", {}, cells.map((cell) => html("td", {}, cell(row) ?? faint("–"))));
  const nothing = html("tr", {}, html("td", { class: "empty", colspan: cells.length }, whenEmpty));
  const headings = Object.keys(columns).map((heading) => html("th", { scope: "col" }, heading));
  update(
    table,
    html("thead", {}, html("tr", {}, headings)),
    html("tbody", {}, rows.length ? rows.map(line) : nothing),
  );
}

// A group of buttons of which one is pressed. Returns a function that gives its value.
export function choice(group, onChange) {
  group.addEventListener("click", ({ target }) => {
    if (!target.value) return;
    for (const button of group.children) button.setAttribute("aria-pressed", button === target);
    onChange();
  });
  return () => $('[aria-pressed="true"]', group).value;
}
