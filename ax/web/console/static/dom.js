// Builds and updates nodes. A string only ever becomes a text node, so nothing can be taken for markup.

/** Make an element from "tag.class.class", an optional object of attributes, and its children. */
export function h(name, ...contents) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElement(tag), classes, contents);
}

export function svg(name, ...contents) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, contents);
}

function fill(element, classes, contents) {
  const attributes = contents[0]?.constructor === Object ? contents.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  for (const child of present(contents)) element.append(child);
  return element;
}

/** Leave out all that is false, so that a child can be written as `condition && node`. */
const present = (children) => children.flat(Infinity).filter(Boolean);

/**
 * Make the parent's children look like these, and keep each node that can be kept.
 *
 * So the focus, a selection and a press that is under way all outlast an update. Elements are matched by
 * their `data-key`, and those with none by their place.
 */
export function redraw(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const identity = (node, place) => `${node.nodeName} ${node.dataset?.key ?? place}`;
  const old = new Map([...parent.childNodes].map((node, place) => [identity(node, place), node]));
  const nodes = wanted.map((node, place) => {
    const kept = old.get(identity(node, place));
    old.delete(identity(node, place));
    return kept ? update(kept, node) : node;
  });
  const staying = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// These attributes record what the person has done, which no drawing knows of.
const PERSONAL = ["open", "aria-busy"];

function update(kept, fresh) {
  if (kept instanceof Text) {
    if (kept.data !== fresh.data) kept.data = fresh.data;
    return kept;
  }
  for (const name of kept.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !PERSONAL.includes(name)) kept.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  kept.onclick = fresh.onclick;
  redraw(kept, [...fresh.childNodes]);
  return kept;
}
