// Makes elements without parsing any HTML, so that text stays text and Trusted Types need no policy.

const ICONS = {
  bell: "M4 17h16l-2-3v-4a6 6 0 0 0-12 0v4zM10 20.5h4",
  close: "M6 6l12 12M18 6L6 18",
  read: "M5 13l4 4L19 7",
  unread: "M12 8a4 4 0 1 0 0 8a4 4 0 0 0 0-8",
  archive: "M4 5h16v4H4zM6 9v10h12V9M10 13h4",
  restore: "M9 5L5 9l4 4M5 9h9a5 5 0 0 1 0 10h-3",
};

/** A function among the attributes is a listener for the event of that name. */
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value !== false) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children.filter(Boolean));
  return made;
}

function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

function showIcon(button, name, label) {
  // Replacing it between a press and its release would lose the click.
  if (button.title === label) return button;
  button.title = button.ariaLabel = label;
  button.replaceChildren(icon(name));
  return button;
}

function hasFocus(node) {
  return node.contains(node.getRootNode().activeElement);
}

/** Null unless it leads to an http or https address. A relative one is relative to the page. */
function safeLink(text) {
  try {
    const url = new URL(text, document.baseURI);
    return text && ["http:", "https:"].includes(url.protocol) ? url.href : null;
  } catch {
    return null;
  }
}
