// Keeps the live part of a page fresh, and makes each action happen once. Every page also works without script.

const parse = async (reply) => new DOMParser().parseFromString(await reply.text(), "text/html");

async function refresh(live) {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
  if (reply.redirected) return location.reload();
  const fresh = (await parse(reply)).getElementById("live");
  if (!fresh) throw new Error(`The gateway answered ${reply.status}`);
  const controls = (part) => [...part.querySelectorAll("a, button")];
  const focused = controls(live).find((control) => control === document.activeElement);
  live.replaceWith(fresh);
  const twin = focused && controls(fresh).find((each) => each.href === focused.href && each.id === focused.id);
  twin?.focus({ preventScroll: true });
}

function keepFresh() {
  const live = document.querySelector("#live[data-refresh]");
  if (!live) return;
  setTimeout(async () => {
    // Replacing the page would drop text that is being selected.
    if (!document.hidden && getSelection().isCollapsed) {
      const before = buttonLayout();
      document.getElementById("stale").hidden = await refresh(live).then(() => true, () => false);
      if (buttonLayout() !== before) pauseButtons();
    }
    keepFresh();
  }, live.dataset.refresh * 1000);
}

function buttonLayout() {
  return [...document.querySelectorAll("main button")].map((each) => [each.form?.action, each.offsetLeft, each.offsetTop]).join();
}

function pauseButtons() {
  document.body.classList.remove("paused");
  document.body.getAnimations(); // Applies the removal, so that the animation starts again.
  document.body.classList.add("paused");
}

// The row stays, marked as done. Reloading the list would bring another row's button under the pointer.
async function submitInPlace(form, button) {
  button.disabled = true;
  const notice = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) })
    .then(parse).then((page) => page.getElementById("notice"), () => null);
  if (!notice) return form.submit(); // Shows what went wrong. Such an action is safe to repeat.
  form.closest("tr").classList.add("done");
  document.querySelector(".toast").replaceChildren(notice);
}

// The second click of a double click, which may land on the next page.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")?.form?.method === "post") event.preventDefault();
});

const submitted = new WeakSet();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.submitter?.formTarget) return;
  if (submitted.has(form)) return event.preventDefault();
  submitted.add(form);
  // The visitor may stop the request, and stay on this page.
  setTimeout(() => submitted.delete(form), 10000);
  if ("inPlace" in form.dataset) {
    event.preventDefault();
    submitInPlace(form, form.querySelector("button"));
  }
});

keepFresh();
