// <tidings-inbox token="…">: the button with its badge, and the panel that it opens.

const VIEWS = {
  inbox: (context) => new ItemList(context, false),
  archived: (context) => new ItemList(context, true),
  preferences: (context) => new Preferences(context),
};
const MAX_BADGE = 99;
const MARGIN = 8;
const NOTICE_TIME = 4000;

const styleSheet = new CSSStyleSheet();
styleSheet.replaceSync(STYLES);

function languageOf(node) {
  const wanted = [node.closest("[lang]")?.lang ?? "", ...navigator.languages];
  return wanted.map((tag) => tag.toLowerCase().split(/[-_]/)[0]).find((each) => Object.hasOwn(TEXTS, each)) ?? "en";
}

class TidingsInbox extends HTMLElement {
  static observedAttributes = ["token", "lang"];

  #root = this.attachShadow({ mode: "open" });
  #attached = null;
  #parts;
  #language;
  #texts;
  #session = null;
  #viewName = "inbox";
  #view = null;
  #refusals = 0;
  #askTimer;
  #noticeTimer;

  get token() {
    return this.getAttribute("token") ?? "";
  }

  set token(value) {
    this.setAttribute("token", value ?? "");
  }

  connectedCallback() {
    // A page may have set the property before this script was loaded.
    if (Object.hasOwn(this, "token")) {
      const { token } = this;
      delete this.token;
      this.token = token;
    }
    const { signal } = (this.#attached = new AbortController());
    document.addEventListener("visibilitychange", () => this.#followIfVisible(), { signal });
    window.addEventListener("online", () => this.#followIfVisible(), { signal });
    window.addEventListener("resize", () => this.#place(), { signal });
    window.addEventListener("scroll", () => this.#place(), { signal, capture: true, passive: true });
    this.#build();
    this.#start();
  }

  disconnectedCallback() {
    this.#attached?.abort();
    this.#attached = null;
    this.#stop();
  }

  attributeChangedCallback(name, old, value) {
    if (!this.#attached) return;
    if (name === "token") {
      if (old !== value || !this.#session || this.#session.isExpired) this.#changeToken();
    } else if (old !== value) {
      this.#build();
      this.#start();
    }
  }

  get #isOpen() {
    return this.#parts.panel.matches(":popover-open");
  }

  #build() {
    const lang = (this.#language = languageOf(this));
    const texts = (this.#texts = TEXTS[lang]);
    const badge = element("span", { part: "badge", class: "badge", "aria-hidden": "true" });
    const opener = { popovertarget: "panel", "aria-haspopup": "dialog" };
    const bell = element("button", { part: "button", class: "icon bell", lang, ...opener }, icon("bell"), badge);
    const close = showIcon(element("button", { class: "icon", popovertarget: "panel" }), "close", texts.close);
    const tabs = Object.keys(VIEWS).map((name) => element("button", { name, click: () => this.#show(name) }, texts[name]));
    const [connection, problem] = [0, 1].map(() => element("p", { class: "problem", role: "alert" }));
    const body = element("div", { class: "body" });
    const notice = element("p", { class: "notice", "aria-hidden": "true" });
    const panel = element(
      "div",
      { id: "panel", part: "panel", popover: "auto", role: "dialog", "aria-label": texts.title, tabindex: -1, lang },
      element("div", { class: "top" }, element("h2", {}, texts.title), close),
      element("div", { class: "tabs" }, ...tabs),
      connection,
      problem,
      body,
      notice,
    );
    panel.addEventListener("beforetoggle", ({ newState }) => {
      if (newState === "open") requestAnimationFrame(() => this.#place());
      // Within a shadow root, the browser does not give the focus back by itself.
      else if (hasFocus(panel)) bell.focus();
    });
    panel.addEventListener("toggle", () => {
      this.#show(this.#isOpen ? this.#viewName : "inbox");
      if (this.#isOpen && !hasFocus(panel)) panel.focus();
    });
    const status = element("p", { class: "offscreen", role: "status", lang });
    this.#parts = { bell, badge, panel, tabs, connection, problem, body, notice, status };
    this.#root.adoptedStyleSheets = [styleSheet];
    this.#root.replaceChildren(bell, panel, status);
  }

  /** The view and its unsaved changes stay only if the token is the same person's. */
  async #changeToken() {
    const [session, token] = [this.#session, this.token.trim()];
    if (!session || !token) return this.#start();
    let holders = [session.token, token].map(holderOf);
    if (holders.some((each) => each instanceof Promise)) {
      holders = await Promise.all(holders);
      if (!this.#attached || token !== this.token.trim()) return;
    }
    if (session !== this.#session || !holders[0] || holders[0] !== holders[1]) return this.#start();
    clearTimeout(this.#askTimer);
    session.renew(token);
    this.#followIfVisible();
  }

  #start() {
    this.#clear("");
    const { connection, problem } = this.#parts;
    if (this.token) {
      this.#session = new Session(this.token.trim(), {
        counted: (unread) => this.#count(unread),
        changed: (item) => {
          this.#refusals = 0;
          if (item) this.#announce(`${this.#texts.new_item} ${(item.subject || item.message).slice(0, 200)}`);
          this.#view?.refresh(item);
        },
        reachable: (isReachable) => {
          const text = isReachable ? "" : this.#texts.offline;
          if (connection.textContent === text) return;
          connection.textContent = text;
          problem.textContent = "";
        },
        // With a pause from the second time on, in case the page answers with a token that does not work either.
        expired: () => this.#askForToken(this.#refusals++ && backoff(this.#refusals - 1)),
      });
    }
    this.#show(this.#viewName);
    this.#followIfVisible();
  }

  #clear(reason) {
    this.#stop();
    const { connection, status, notice } = this.#parts;
    connection.textContent = reason;
    status.textContent = notice.textContent = "";
    this.#count(0);
  }

  #stop() {
    clearTimeout(this.#askTimer);
    this.#session?.close();
    this.#session = null;
  }

  /** A browser opens only six HTTP/1.1 connections to a host, for all of its tabs. */
  #followIfVisible() {
    if (document.visibilityState === "hidden") this.#session?.pause();
    else this.#session?.follow();
  }

  /** Again and again, since the page's own request for one may fail. */
  #askForToken(delay) {
    this.#askTimer = setTimeout(() => {
      if (delay) {
        this.#clear(this.#texts.expired);
        this.#show(this.#viewName);
      }
      this.#askForToken(MAX_BACKOFF);
      this.dispatchEvent(new Event("tidings-token-expired", { bubbles: true, composed: true }));
    }, delay);
  }

  #count(unread) {
    const { bell, badge } = this.#parts;
    badge.hidden = !unread;
    badge.textContent = unread > MAX_BADGE ? `${MAX_BADGE}+` : unread;
    bell.ariaLabel = unread ? this.#texts.title_unread.replace("{}", unread) : this.#texts.title;
  }

  #show(name) {
    const { panel, tabs, connection, problem, body } = this.#parts;
    this.#viewName = name;
    for (const tab of tabs) tab.ariaPressed = tab.name === name;
    if (hasFocus(body)) panel.focus();
    problem.textContent = "";
    const context = {
      session: this.#session,
      texts: this.#texts,
      language: this.#language,
      announce: (text, isVisible) => this.#announce(text, isVisible),
      report: (key) => (problem.textContent = key ? this.#texts[key] : ""),
    };
    this.#view = this.#isOpen && this.#session ? VIEWS[name](context) : null;
    const hidden = connection.textContent === this.#texts.expired;
    body.replaceChildren(this.#view?.node ?? element("p", { class: "note", hidden }, this.#texts.loading));
    this.#view?.refresh();
  }

  #announce(text, isVisible = false) {
    const { status, notice } = this.#parts;
    status.replaceChildren(text);
    notice.textContent = isVisible ? text : "";
    clearTimeout(this.#noticeTimer);
    this.#noticeTimer = setTimeout(() => (status.textContent = notice.textContent = ""), NOTICE_TIME);
  }

  /** Beside the button, on the side that has more room, and within the window. */
  #place() {
    if (!this.#isOpen) return;
    const { bell, panel } = this.#parts;
    const { top, bottom, right } = bell.getBoundingClientRect();
    const [width, height] = [document.documentElement.clientWidth, window.innerHeight];
    const isBelow = height - bottom >= top;
    const offset = Math.max(0, isBelow ? bottom : height - top) + MARGIN;
    panel.style.left = `${Math.max(MARGIN, Math.min(right, width - MARGIN) - panel.offsetWidth)}px`;
    panel.style.top = isBelow ? `${offset}px` : "auto";
    panel.style.bottom = isBelow ? "auto" : `${offset}px`;
    panel.style.maxHeight = `min(40em, ${height - offset - MARGIN}px)`;
  }
}

if (!customElements.get("tidings-inbox")) customElements.define("tidings-inbox", TidingsInbox);
