"use strict";

const REFRESH_MS = 20_000;
const PATIENCE_MS = 45_000;

async function load(url) {
  const reply = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (reply.redirected) location.reload(); // The login has ended.
  return { ok: reply.ok, page: new DOMParser().parseFromString(await reply.text(), "text/html") };
}

async function drawChart(frame) {
  const url = frame.querySelector("a").href;
  frame.textContent = "Drawing…";
  try {
    frame.replaceChildren(...(await load(url)).page.getElementById("answer").childNodes);
  } catch {
    frame.textContent = "The chart could not be loaded.";
  }
}

// A status page that has silently stopped updating would say that all is well.
let freshAt = new Date();
async function refresh() {
  if (document.hidden) return;
  const stale = document.getElementById("stale");
  let cause = "The server cannot be reached.";
  try {
    const { ok, page } = await load(location.href);
    if (ok) {
      // Someone who is copying an error keeps their selection.
      if (!getSelection().isCollapsed) return;
      for (const part of document.querySelectorAll("[data-live]")) part.replaceWith(page.getElementById(part.id) ?? part);
      document.title = page.title;
      freshAt = new Date();
      stale.hidden = true;
      return;
    }
    cause = page.getElementById("answer")?.textContent ?? cause;
  } catch {}
  stale.textContent = `Not updated since ${freshAt.toLocaleTimeString()}. ${cause}`;
  stale.hidden = false;
}

const chart = document.getElementById("chart");
if (chart) drawChart(chart);
if (document.querySelector("[data-live]")) {
  setInterval(refresh, REFRESH_MS);
  document.addEventListener("visibilitychange", refresh);
}
