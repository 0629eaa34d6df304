// The switches, each of which is saved at once, and the form for quiet hours.

const EVERY_CATEGORY = "*";

/** The gateway's name for this browser's zone. A browser may know it by an older one. */
function ownZone() {
  const resolved = (timeZone) => new Intl.DateTimeFormat("en", { timeZone }).resolvedOptions().timeZone;
  const own = resolved();
  const isOwn = (zone) => {
    try {
      return resolved(zone) === own;
    } catch {
      return false;
    }
  };
  return ZONES.includes(own) ? own : ZONES.find(isOwn);
}

class Preferences {
  #context;
  #shown = null;
  #boxes = [];
  #calls = Promise.resolve();
  #unsaved = 0;
  #retry;

  constructor(context) {
    this.#context = context;
    this.#retry = new Retry(this, context.report);
    this.node = element("div", {}, element("p", { class: "note" }, context.texts.loading));
  }

  /** Only until it is shown: after that it would undo what is being typed. */
  async refresh() {
    if (this.#shown) return;
    try {
      const shown = await this.#context.session.call("preferences");
      if (this.#shown) return;
      this.#shown = shown;
    } catch {
      if (!this.#shown) this.#retry.failed();
      return;
    }
    this.#retry.succeeded();
    const groups = this.#categories().map((category) => this.#switches(category));
    this.node.replaceChildren(...groups, this.#quietHours());
  }

  /** Those that can reach the person, and a last one for all of them. */
  #categories() {
    const { texts, language } = this.#context;
    const { categories, preferences } = this.#shown;
    const chosen = preferences[EVERY_CATEGORY] ?? {};
    const used = [...categories.filter((each) => !each.required).map((each) => each.channels), chosen];
    const channels = Object.fromEntries(used.flatMap(Object.keys).map((name) => [name, chosen[name] !== false]));
    return [
      ...categories.toSorted((a, b) => a.required - b.required || a.label.localeCompare(b.label, language)),
      { name: EVERY_CATEGORY, label: texts.everything, description: texts.everything_advice, channels },
    ].filter((each) => Object.keys(each.channels).length);
  }

  #switches({ name, label, description, required = false, channels }) {
    const { texts } = this.#context;
    const boxes = Object.entries(channels).map(([channel, checked]) => {
      const change = () => this.#switch(name, channel, box.checked);
      const box = element("input", { type: "checkbox", checked, disabled: required, change });
      this.#boxes.push({ name, channel, box });
      return element("label", {}, box, texts[`channel_${channel}`] ?? channel[0].toUpperCase() + channel.slice(1));
    });
    return element(
      "fieldset",
      {},
      element("legend", {}, element("bdi", {}, label), " ", required && element("small", {}, texts.required)),
      description && element("p", { class: "message", dir: "auto" }, description),
      element("div", { class: "boxes" }, ...boxes),
    );
  }

  #switch(name, channel, isOn) {
    this.#save(() => {
      // As on the preference page, switching everything off unsets what was switched on.
      const earlier = name === EVERY_CATEGORY && !isOn ? Object.entries(this.#shown.preferences) : [];
      const unset = earlier.filter(([, chosen]) => chosen[channel]).map(([other]) => [other, { [channel]: null }]);
      return { preferences: { ...Object.fromEntries(unset), [name]: { [channel]: isOn } } };
    });
  }

  #quietHours() {
    const { texts, report } = this.#context;
    const { quietHours, timeZone } = this.#shown;
    const isOn = element("input", { type: "checkbox", class: "quiet", checked: Boolean(quietHours) });
    const from = element("input", { type: "time", value: quietHours?.from ?? "22:00" });
    const until = element("input", { type: "time", value: quietHours?.until ?? "08:00" });
    const names = [...new Set([...ZONES, timeZone])].filter(Boolean);
    const byDefault = new Option(`${texts.default_zone} (${DEFAULT_ZONE})`, "");
    const zone = element("select", {}, byDefault, ...names.map((name) => new Option(name)));
    zone.value = timeZone ?? "";
    isOn.addEventListener("change", () => isOn.checked && (zone.value ||= ownZone() ?? ""));
    const entered = () => ({
      quietHours: isOn.checked ? { from: from.value, until: until.value } : null,
      timeZone: zone.value || null,
    });
    let saved = entered();
    const submit = (event) => {
      event.preventDefault();
      const values = entered();
      const hours = values.quietHours;
      if (hours && (!hours.from || !hours.until || hours.from === hours.until)) return report("bad_hours");
      // Only what differs from what the form itself had, so that it undoes no change made elsewhere.
      const isChanged = ([key, value]) => JSON.stringify(value) !== JSON.stringify(saved[key]);
      this.#save(() => Object.fromEntries(Object.entries(values).filter(isChanged)), () => (saved = values));
    };
    const fields = { quiet_from: from, quiet_until: until, time_zone: zone };
    const labels = Object.entries(fields).map(([key, field]) => element("label", {}, texts[key], field));
    const group = element(
      "fieldset",
      {},
      element("legend", {}, texts.quiet_hours),
      element("p", { class: "message" }, texts.quiet_advice),
      element("label", {}, isOn, texts.quiet_on),
      element("div", { class: "times" }, ...labels),
      element("button", { class: "primary" }, texts.save),
    );
    return element("form", { submit, novalidate: true }, group);
  }

  /** In order. After the last, the switches show what the gateway has. */
  #save(makeChange, onSaved) {
    const { session, texts, announce, report } = this.#context;
    report(null);
    this.#unsaved++;
    this.#calls = this.#calls.then(async () => {
      try {
        this.#shown = await session.call("preferences", makeChange());
        onSaved?.();
        announce(texts.saved, true);
      } catch {
        report("failed");
      }
      if (--this.#unsaved) return;
      const categories = new Map(this.#categories().map((each) => [each.name, each.channels]));
      for (const { name, channel, box } of this.#boxes) box.checked = categories.get(name)?.[channel] ?? box.checked;
    });
  }
}
