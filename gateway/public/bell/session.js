// The calls and the event stream of one person.

// A module has no `currentScript`.
const SCRIPT_URL = (document.currentScript ?? document.querySelector("script[src*='/inbox.js']")).src;
const CALL_TIMEOUT = 30_000;
// The gateway writes to an idle stream more often than this.
const MAX_SILENCE = 75_000;
const MAX_BACKOFF = 30_000;
// A gateway that restarts drops every stream at the same moment.
const RECONNECT_SPREAD = 6000;
const BUSY_STATUSES = [429, 503];
const MAX_CHANGE_RETRIES = 3;

function backoff(failures) {
  return Math.min(MAX_BACKOFF, 1000 * 2 ** failures) * (0.5 + Math.random() / 2);
}

function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Yields server-sent events, and null for each comment. */
async function* eventsOf(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (unfinished + chunk.value).split("\n\n");
    unfinished = blocks.pop();
    for (const block of blocks) {
      const field = (name) => block.split("\n").find((line) => line.startsWith(name))?.slice(name.length).trim();
      yield field("data:") ? { name: field("event:") ?? "item", data: JSON.parse(field("data:")) } : null;
    }
  }
}

class Session {
  isExpired = false;
  token;
  #listener;
  #isClosed = false;
  #stream = null;
  #eventCount = 0;
  #awaitingToken = [];

  /** `listener` has `counted(unread)`, `changed(newItem)`, `expired()` and `reachable(isReachable)`. */
  constructor(token, listener) {
    this.token = token;
    this.#listener = listener;
  }

  /** Rejects with an error that has the `status`, if there was a reply. Never settles once the session is closed. */
  call(path, change) {
    return new Promise((resolve, reject) => {
      const ifOpen = (settle) => (result) => this.#isClosed || settle(result);
      this.#callWithRetries(path, change).then(ifOpen(resolve), ifOpen(reject));
    });
  }

  /** Goes on with another token of the same person. */
  renew(token) {
    this.token = token;
    this.isExpired = false;
    for (const resume of this.#awaitingToken.splice(0)) resume();
  }

  /** Opens the stream, or opens it again at once. Its first event catches up. */
  async follow() {
    this.pause();
    if (this.isExpired) return;
    const { signal } = (this.#stream = new AbortController());
    for (let failures = 0; !signal.aborted; failures++) {
      const before = this.#eventCount;
      await this.#readStream(signal).catch(() => {});
      if (this.#eventCount > before) failures = 0;
      else if (!signal.aborted) this.#listener.reachable(false);
      await sleep(backoff(failures) + (failures ? 0 : Math.random() * RECONNECT_SPREAD));
    }
  }

  pause() {
    this.#stream?.abort();
  }

  close() {
    this.#isClosed = true;
    this.pause();
  }

  /** A change is safe to repeat. A read that fails is repeated by its view, unless it only lacked a valid token. */
  async #callWithRetries(path, change) {
    for (let retries = 0; !this.#isClosed; ) {
      if (this.isExpired) await new Promise((resume) => this.#awaitingToken.push(resume));
      try {
        return await this.#call(path, change);
      } catch (error) {
        if (error.status === 401) continue;
        if (!change || !BUSY_STATUSES.includes(error.status) || retries === MAX_CHANGE_RETRIES) throw error;
        await sleep(backoff(retries++));
      }
    }
  }

  async #call(path, change) {
    const before = this.#eventCount;
    // With `keepalive`, a change outlives the page that a link leaves.
    const options = change && { method: "PATCH", body: JSON.stringify(change), keepalive: true };
    const reply = await (await this.#fetch(path, { ...options, signal: AbortSignal.timeout(CALL_TIMEOUT) })).json();
    // An event that came meanwhile may be newer than this reply. If it is older, another follows.
    if ("unread" in reply && before === this.#eventCount && !this.#isClosed) this.#listener.counted(reply.unread);
    return reply;
  }

  async #readStream(signal) {
    const connection = new AbortController();
    const watch = () => setTimeout(() => connection.abort(), MAX_SILENCE);
    let timer = watch();
    try {
      const reply = await this.#fetch("inbox/stream", { signal: AbortSignal.any([signal, connection.signal]) });
      for await (const event of eventsOf(reply.body)) {
        clearTimeout(timer);
        timer = watch();
        if (signal.aborted) return;
        if (event?.name === "expired") return this.#expire();
        if (event?.name !== "item" && event?.name !== "unread") continue;
        this.#eventCount++;
        this.#listener.reachable(true);
        this.#listener.counted(event.data.unread);
        this.#listener.changed(event.name === "item" ? event.data : null);
      }
    } finally {
      clearTimeout(timer);
      connection.abort();
    }
  }

  async #fetch(path, options) {
    const { token } = this;
    const headers = { Authorization: `Bearer ${token}` };
    if (options.body) headers["Content-Type"] = "application/json";
    const url = new URL(`me/${path}`, SCRIPT_URL);
    const reply = await fetch(url, { ...options, headers, cache: "no-store", credentials: "omit" });
    if (reply.status === 401 && token === this.token) this.#expire();
    if (!reply.ok) throw Object.assign(new Error(`${url} answered ${reply.status}`), { status: reply.status });
    return reply;
  }

  #expire() {
    if (this.isExpired || this.#isClosed) return;
    this.isExpired = true;
    this.pause();
    this.#listener.expired();
  }
}
