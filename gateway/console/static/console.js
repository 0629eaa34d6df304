// Keeps the live part of a page fresh. Everything else works without script.

async function refresh(live) {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(15000) });
  if (reply.redirected) return location.reload();
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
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
      document.getElementById("stale").hidden = await refresh(live).then(() => true, () => false);
    }
    keepFresh();
  }, live.dataset.refresh * 1000);
}

keepFresh();
