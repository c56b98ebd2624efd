// What every page needs beside htmx: the theme, the key for searching, and refreshes that do not disturb the reader.
"use strict";

/** The most rows that a live tail keeps. */
const tailRows = 500;

// This runs before the page is drawn, so that it never shows in the other theme first.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element && event.target.closest("#theme"))) return;
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  document.dispatchEvent(new Event("theme"));
});

document.addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  if (event.key === "/" && box instanceof HTMLElement && !document.activeElement?.matches("input, textarea, select")) {
    event.preventDefault();
    box.focus();
  }
});

/** @param {boolean} isStale */
function markStale(isStale) {
  document.getElementById("stale")?.toggleAttribute("hidden", !isStale);
}

/** @param {Event} event */
function isRefresh(event) {
  return event.target instanceof Element && event.target.matches("[hx-trigger^=every]");
}

// A refresh waits while nobody looks, and while text is selected, which it would take away.
document.addEventListener("htmx:beforeRequest", (event) => {
  const isSelecting = getSelection()?.isCollapsed === false && !document.activeElement?.matches("input, textarea");
  if (isRefresh(event) && (document.hidden || isSelecting)) event.preventDefault();
});

/**
 * The link that had the focus before a refresh, by its address and its place among those that have that address.
 * @type {{address: string, place: number} | null}
 */
let focused = null;

/** @param {string} address */
function linksTo(address) {
  return [...document.links].filter((link) => link.href === address);
}

/**
 * How far each card was scrolled sideways before a refresh.
 * @type {number[]}
 */
let scrolled = [];

document.addEventListener("htmx:beforeSwap", () => {
  scrolled = [...document.querySelectorAll(".flush")].map((card) => card.scrollLeft);
  const link = document.activeElement;
  focused = link instanceof HTMLAnchorElement ? { address: link.href, place: linksTo(link.href).indexOf(link) } : null;
});

document.addEventListener("htmx:afterSwap", () => {
  markStale(false);
  document.querySelectorAll(".flush").forEach((card, i) => (card.scrollLeft = scrolled[i] ?? 0));
  if (focused && document.activeElement === document.body) linksTo(focused.address)[focused.place]?.focus({ preventScroll: true });
  document.querySelectorAll(`#records > :nth-child(n + ${tailRows})`).forEach((row) => row.remove());
});

for (const failure of ["htmx:responseError", "htmx:sendError", "htmx:timeout"]) {
  document.addEventListener(failure, () => markStale(true));
}
