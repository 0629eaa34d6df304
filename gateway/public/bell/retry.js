// Reads a view again after a failure, for as long as it is shown.

class Retry {
  #view;
  #report;
  #failures = 0;
  #timer;

  constructor(view, report) {
    this.#view = view;
    this.#report = report;
  }

  failed() {
    if (!this.#view.node.isConnected) return;
    this.#report("failed");
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#view.node.isConnected && this.#view.refresh(), backoff(this.#failures++));
  }

  succeeded() {
    // Any other message is about a change, and stays.
    if (this.#failures && this.#view.node.isConnected) this.#report(null);
    this.#failures = 0;
    clearTimeout(this.#timer);
  }
}
