// The page's building blocks. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null));
  return node;
}

const numbers = new Intl.NumberFormat("en");

export const number = (n) => (n < 0 ? "–" : numbers.format(n));

export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export function bytes(n) {
  if (n < 1024) return n < 0 ? "–" : `${n} B`;
  const power = Math.min(Math.floor(Math.log2(n) / 10), 5);
  return `${(n / 1024 ** power).toFixed(1)} ${" KMGTP"[power]}iB`;
}

// Control and direction characters are spelt out, so that no name can hide or
// pass for another.
export const visible = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export function name(text, tag = "bdi") {
  const node = element(tag, "name", visible(text));
  node.title = visible(text);
  return node;
}

// Only the topic's part is cut short.
export const partitionName = (p) => element("span", "partition", name(p.topic), `-${p.partition}`);

export function bar(share, tone) {
  const fill = element("i", tone);
  fill.style.width = `${Math.round(100 * Math.min(Math.max(share, 0), 1))}%`;
  return element("span", "bar", fill);
}

// pages holds the page that each list shows, by the id of its container.
export const pages = new Map();

// paged shows one page of items, so that the document stays small whatever the
// cluster's size.
export function paged(id, items, size, show) {
  const last = Math.max(Math.ceil(items.length / size) - 1, 0);
  const page = Math.min(pages.get(id) ?? 0, last);
  const container = byId(id);
  const focused = container.contains(document.activeElement) && document.activeElement.textContent;
  const scrolled = container.querySelector(".scroll")?.scrollLeft ?? 0;
  const turn = (label, to) => {
    const button = element("button", "", label);
    button.disabled = to < 0 || to > last;
    button.onclick = () => {
      pages.set(id, to);
      paged(id, items, size, show);
    };
    return button;
  };
  const shown = items.slice(page * size, (page + 1) * size);
  container.replaceChildren(...show(shown));
  if (last > 0) {
    const range = `${number(page * size + 1)}–${number(page * size + shown.length)} of ${number(items.length)}`;
    container.append(element("p", "pager", element("span", "quiet", range), turn("Previous", page - 1), turn("Next", page + 1)));
  }
  container.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (focused) [...container.querySelectorAll("button, a")].find((node) => node.textContent === focused)?.focus({ preventScroll: true });
}

// A column is [title, class, item => text or node].
export function table(id, items, size, empty, columns) {
  paged(id, items, size, (shown) => {
    if (shown.length === 0) return [element("p", "quiet", empty)];
    const head = element("tr", "", ...columns.map(([title, className]) => element("th", className, title)));
    const rows = shown.map((item) => element("tr", "", ...columns.map(([, className, cell]) => element("td", className, cell(item)))));
    return [element("div", "scroll", element("table", "", element("thead", "", head), element("tbody", "", ...rows)))];
  });
}
