// Views are plain values, and `patch` makes the page match them. Nodes that are still wanted are
// kept, which keeps focus, scroll, selection and typed text. Nothing here parses markup.

const views = new WeakMap();

/** `h("a.button.quiet", {href}, "text")`. The props may be left out. `key` identifies a row. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const first = rest[0];
  const hasProps = first?.constructor === Object && !("tag" in first);
  const { key, class: more, ...props } = hasProps ? rest.shift() : {};
  props.class = [...classes, more].filter(Boolean).join(" ") || null;
  return { tag, key, props, children: rest };
}

export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  // A row that moves is taken out of the page for an instant, and loses focus.
  if (focused?.isConnected && document.activeElement !== focused) {
    focused.focus({ preventScroll: true });
  }
}

/** The way from `root` to a node, which `nodeAt` can follow once the page is drawn anew. */
export function pathOf(root, node) {
  return node === root || !root.contains(node)
    ? []
    : [...pathOf(root, node.parentNode), views.get(node).id];
}

export function nodeAt(root, path) {
  const child = (node, id) => [...(node?.childNodes ?? [])].find((n) => views.get(n).id === id);
  return path.reduce(child, root);
}

function patchChildren(parent, children) {
  const old = new Map([...parent.childNodes].map((node) => [views.get(node)?.id, node]));
  const wanted = identified(children).map((view) => {
    const node = old.get(view.id) ?? create(view);
    old.delete(view.id);
    update(node, view);
    return node;
  });
  old.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Without a key, a child is known by its tag and its place among others of that tag. */
function identified(children) {
  const counts = new Map();
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => {
      const view = typeof child === "object" ? child : { text: String(child) };
      const kind = `${view.tag}|${view.key}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return { ...view, id: `${counts.get(kind)}|${kind}` };
    });
}

function create(view) {
  return view.tag ? document.createElement(view.tag) : document.createTextNode("");
}

function update(node, view) {
  const before = views.get(node)?.props ?? {};
  views.set(node, view);
  if (!view.tag) {
    if (node.data !== view.text) node.data = view.text;
    return;
  }
  // Children first, since a select's value needs its options.
  patchChildren(node, view.children);
  for (const name of Object.keys({ ...before, ...view.props })) {
    if (before[name] !== view.props[name]) setProp(node, name, view.props[name]);
  }
}

function setProp(node, name, value) {
  if (name.startsWith("on")) {
    node[name] = value ?? null;
  } else if (name.startsWith("--")) {
    // The content security policy forbids style attributes, but not this.
    node.style.setProperty(name, value ?? null);
  } else if (name === "value") {
    const isBeingTyped = node === document.activeElement && node.tagName === "INPUT";
    if (!isBeingTyped) node.value = value ?? "";
  } else if (value == null || value === false) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true ? "" : value);
  }
}
