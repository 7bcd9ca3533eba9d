// Keeps a page current by fetching it again, and makes filters apply as they are chosen.
"use strict";

const LIVE = "[data-live]";
const served = new Map([...document.querySelectorAll(LIVE)].map((part) => [part.id, null]));

const ticked = () => document.querySelectorAll("[name=run]:checked").length;

function dress(part) {
  localise(part);
  const compare = document.querySelector("#pair button");
  if (compare) compare.disabled = ticked() !== 2;
  for (const place of part.querySelectorAll("[data-fetch]")) {
    fetch(place.dataset.fetch).then(async (response) => {
      if (response.ok) place.textContent = await response.text();
    });
  }
}

// Replacing a part must not take away the reader's selection or place.
function isInUse(part) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && part.contains(selection.anchorNode);
  return selected || part.querySelector(":focus-visible, :active, input:checked") !== null;
}

function replace(part, fresh) {
  const scrolled = part.querySelector(".scroll")?.scrollLeft;
  for (const details of part.querySelectorAll("details[id][open]")) {
    fresh.querySelector(`#${details.id}`)?.setAttribute("open", "");
  }
  part.replaceWith(fresh);
  fresh.querySelector(".scroll")?.scrollTo(scrolled, 0);
  dress(fresh);
}

// Returns whether some part is still out of date.
async function refresh() {
  const response = await fetch(location.href, { headers: { Accept: "text/html" } });
  if (!response.ok) return true;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  let behind = false;
  for (const fresh of page.querySelectorAll(LIVE)) {
    const part = document.getElementById(fresh.id);
    if (!part || served.get(fresh.id) === fresh.outerHTML) continue;
    if (isInUse(part)) {
      behind = true;
    } else {
      served.set(fresh.id, fresh.outerHTML);
      replace(part, fresh);
    }
  }
  return behind;
}

async function keepCurrent() {
  let behind = false;
  for (;;) {
    const seconds = document.querySelector("[data-every]")?.dataset.every ?? (behind ? 2 : 0);
    if (!seconds) return;
    await new Promise((wake) => setTimeout(wake, seconds * 1000));
    if (!document.hidden) behind = await refresh().catch(() => true); // The server may be restarting.
  }
}

// Arrow keys change a closed list at each step, so that choice waits for Enter or for the focus to leave.
let isStepping = false;
let stepped = null;

addEventListener("keydown", (event) => {
  isStepping = event.key !== "Enter";
  setTimeout(() => (isStepping = false));
  if (isStepping || event.target !== stepped) return;
  event.preventDefault();
  stepped.form.requestSubmit();
});

addEventListener("focusout", ({ target }) => target === stepped && stepped.form.requestSubmit());

addEventListener("change", ({ target }) => {
  if (target.matches("select") && isStepping) stepped = target;
  else if (target.matches("select")) target.form.requestSubmit();
  if (target.matches("[name=run]")) dress(target);
});

// Blank filters stay out of the address, which people share.
addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
}, true);

addEventListener("pageshow", () => dress(document));
keepCurrent();
