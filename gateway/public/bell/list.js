// The list of items. It is read again after each change, and its rows are kept, so that the focus stays where it is.

const PAGE_SIZE = 20;
const MAX_PAGE_SIZE = 100;
// However fast items arrive, the list is read no more often than this.
const READ_INTERVAL = 250;
const UNITS = { day: 86_400_000, hour: 3_600_000, minute: 60_000 };

function timeAgo(date, language) {
  const age = Date.now() - date;
  if (age >= 7 * UNITS.day) return date.toLocaleDateString(language, { dateStyle: "medium" });
  const [unit, length] = Object.entries(UNITS).find(([, each]) => age >= each) ?? ["second", Infinity];
  return new Intl.RelativeTimeFormat(language, { numeric: "auto" }).format(-Math.trunc(age / length), unit);
}

/** A browser resolves `.` and `..` in a path, even encoded, unless the slash before them is encoded. */
function pathOf({ id }) {
  return `inbox${[".", ".."].includes(id) ? "%2F" : "/"}${encodeURIComponent(id)}`;
}

class Row {
  static #count = 0;
  #context;
  #status = element("span", { class: "offscreen" });
  #time = element("time");
  #read;
  #archive;

  constructor(item, context, change) {
    this.#context = context;
    const id = `item-${Row.#count++}`;
    const href = safeLink(item.url);
    const follow = (event) => event.button <= 1 && !this.item.read && change(item, { read: true });
    const link = href && { href, click: follow, auxclick: follow };
    const action = (field) => ({
      class: `icon ${field}`,
      "aria-describedby": id,
      // The second press of a double click would hit the row that has moved up.
      click: (event) => event.detail > 1 || change(item, { [field]: !this.item[field] }),
    });
    this.#read = element("button", action("read"));
    this.#archive = element("button", action("archived"));
    const title = element(href ? "a" : "p", { id, class: "title", dir: "auto", ...link }, item.subject || item.message);
    const message = item.subject && element("p", { class: "message", dir: "auto" }, item.message);
    const text = element("div", { class: "text" }, this.#status, title, message, this.#time);
    this.node = element("li", { part: "item" }, text, this.#read, this.#archive);
  }

  show(item) {
    const { texts, language } = this.#context;
    const at = new Date(item.at);
    this.item = item;
    this.node.classList.toggle("unread", !item.read);
    this.#status.textContent = item.read ? "" : texts.unread;
    this.#time.dateTime = item.at;
    this.#time.title = at.toLocaleString(language);
    this.#time.textContent = timeAgo(at, language);
    showIcon(this.#read, ...(item.read ? ["unread", texts.mark_unread] : ["read", texts.mark_read]));
    showIcon(this.#archive, ...(item.archived ? ["restore", texts.restore] : ["archive", texts.archive]));
  }
}

class ItemList {
  #context;
  #isArchive;
  #rows = new Map();
  #cursor = null;
  #size = PAGE_SIZE;
  #isStale = false;
  #wantsMore = false;
  #isReading = false;
  #list = element("ul", { role: "list" });
  #note;
  #markAll;
  #more;
  #retry;

  /** `context` has `session`, `texts`, `language`, `announce(text)` and `report(problem)`. */
  constructor(context, isArchive) {
    const { texts } = (this.#context = context);
    this.#isArchive = isArchive;
    this.#retry = new Retry(this, context.report);
    this.#note = element("p", { class: "note" }, texts.loading);
    this.#markAll = element("button", { class: "wide", hidden: true, click: () => this.#readAll() }, texts.mark_all);
    this.#more = element("button", { class: "wide", hidden: true, click: () => this.#loadMore() }, texts.load_more);
    this.node = element("div", { tabindex: -1 }, this.#markAll, this.#list, this.#note, this.#more);
  }

  refresh(newItem) {
    // So that a new item pushes none out of the list.
    if (newItem && !this.#isArchive && this.#size < MAX_PAGE_SIZE) this.#size++;
    this.#isStale = true;
    this.#read();
  }

  #loadMore() {
    this.#wantsMore = true;
    this.#read();
  }

  /** One request at a time, so that no older reply replaces a newer one. */
  async #read() {
    if (this.#isReading) return;
    this.#isReading = true;
    try {
      while (this.#isStale || this.#wantsMore) {
        await (this.#wantsMore ? this.#readNextPage() : this.#readAgain());
        this.#retry.succeeded();
        await sleep(READ_INTERVAL);
      }
    } catch {
      this.#retry.failed();
    }
    this.#isReading = false;
  }

  async #readAgain() {
    this.#isStale = false;
    const items = [];
    let page = { nextCursor: null };
    do {
      page = await this.#page(page.nextCursor, Math.min(this.#size - items.length, MAX_PAGE_SIZE));
      items.push(...page.items);
    } while (page.nextCursor && items.length < this.#size);
    this.#show(items, page);
  }

  async #readNextPage() {
    const page = this.#cursor && (await this.#page(this.#cursor, PAGE_SIZE));
    this.#wantsMore = false;
    if (!page) return;
    const hadFocus = hasFocus(this.#more);
    this.#size += PAGE_SIZE;
    this.#show([...[...this.#rows.values()].map((row) => row.item), ...page.items], page);
    if (hadFocus) this.#rows.get(page.items[0]?.id)?.node.querySelector("a, button").focus();
  }

  #page(cursor, limit) {
    const query = new URLSearchParams({ limit, archived: this.#isArchive, ...(cursor && { cursor }) });
    return this.#context.session.call(`inbox?${query}`);
  }

  #show(items, { nextCursor, unread }) {
    const focused = hasFocus(this.node) && this.node.getRootNode().activeElement;
    const place = [...this.#list.children].findIndex(hasFocus);
    const change = (item, fields) => this.#change(pathOf(item), fields);
    const old = this.#rows;
    this.#rows = new Map(items.map((item) => [item.id, old.get(item.id) ?? new Row(item, this.#context, change)]));
    for (const [id, row] of old) if (!this.#rows.has(id)) row.node.remove();
    for (const [index, item] of items.entries()) {
      const row = this.#rows.get(item.id);
      row.show(item);
      if (this.#list.children[index] !== row.node) this.#list.insertBefore(row.node, this.#list.children[index]);
    }
    this.#cursor = nextCursor;
    this.#more.hidden = !nextCursor;
    // It stays in its place, so that the rows do not move under the pointer.
    this.#markAll.hidden = this.#isArchive || !items.length;
    this.#markAll.ariaDisabled = !unread;
    this.#note.hidden = items.length > 0;
    this.#note.textContent = this.#context.texts.empty;
    if (focused && (!focused.isConnected || focused.hidden)) {
      const next = this.#list.children[Math.min(place, items.length - 1)];
      (next?.querySelector(".archived") ?? this.node).focus();
    }
  }

  /** Only up to the newest that is shown, as nobody has seen a later one. */
  #readAll() {
    const [upTo] = this.#rows.keys();
    this.#change("inbox", { read: true, upTo });
  }

  async #change(path, fields) {
    const { session, texts, announce, report } = this.#context;
    report(null);
    try {
      await session.call(path, fields);
      announce(texts.done);
    } catch {
      report("failed");
    }
    this.refresh();
  }
}
