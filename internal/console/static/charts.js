// Draws each figure inside an element with data-charts, from the columns that this address returns.
"use strict";

const chartRefreshMs = 2000;

/** @typedef {Record<string, number[] | undefined>} Columns */

/**
 * @param {number} value
 * @param {string | undefined} unit
 */
function formatValue(value, unit) {
  const [base, suffixes] = unit === "bytes" ? [1024, [" B", " KiB", " MiB", " GiB", " TiB"]] : [1000, ["", "k", "M", "G", "T"]];
  const power = Math.min(Math.floor(Math.log(Math.max(value, 1)) / Math.log(base)), suffixes.length - 1);
  return Number((value / base ** power).toPrecision(3)) + suffixes[power];
}

/** @param {number} seconds */
function formatTime(seconds) {
  return new Date(seconds * 1000).toISOString().slice(11, 19);
}

/**
 * Returns the function that shows new columns in a figure.
 * @param {HTMLElement} figure
 * @returns {(columns: Columns) => void}
 */
function drawChart(figure) {
  const area = /** @type {HTMLElement} */ (figure.querySelector(".plot"));
  const legend = [.../** @type {NodeListOf<HTMLElement>} */ (figure.querySelectorAll("[data-column]"))];
  const unit = figure.dataset.unit;
  // The style sheet gives the colours, as those of borders.
  const colour = (/** @type {Element} */ element) => () => getComputedStyle(element).borderTopColor;
  const axis = { stroke: () => getComputedStyle(area).color, font: `11px ${getComputedStyle(area).fontFamily}`, ticks: { show: false } };
  const steps = Array.from({ length: 48 }, (_, i) => (unit === "bytes" ? 2 ** i : [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3)));

  /** @param {uPlot} plot */
  function showValues(plot) {
    const at = plot.cursor.idx ?? plot.data[0].length - 1;
    legend.forEach((entry, i) => (entry.dataset.value = at < 0 ? "" : formatValue(plot.data[i + 1][at] ?? 0, unit)));
  }

  const plot = new uPlot(
    {
      width: area.clientWidth,
      height: area.clientHeight,
      padding: [8, 24, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      scales: {
        x: { range: (_, min, max) => (max ? [Math.max(Math.min(min, max - 60), max - 3600), max] : [Date.now() / 1000 - 60, Date.now() / 1000]) },
        y: { range: (_, __, max) => [0, Math.max((max ?? 0) * 1.15, 4)] },
      },
      axes: [
        { ...axis, size: 26, space: 90, grid: { show: false }, values: (_, ticks) => ticks.map(formatTime) },
        { ...axis, size: unit === "bytes" ? 64 : 48, incrs: steps, grid: { stroke: colour(figure), width: 1 }, values: (_, ticks) => ticks.map((tick) => formatValue(tick, unit)) },
      ],
      series: [{}, ...legend.map((entry) => ({ stroke: colour(entry), fill: () => colour(entry)().replace(")", ", 0.1)"), width: 2, points: { show: false } }))],
      hooks: { setData: [showValues], setCursor: [showValues] },
    },
    [[], ...legend.map(() => [])],
    area,
  );
  new ResizeObserver(() => plot.setSize({ width: area.clientWidth, height: area.clientHeight })).observe(area);
  document.addEventListener("theme", () => plot.redraw());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  return (columns) => plot.setData([columns.time ?? [], ...legend.map((entry) => columns[entry.dataset.column ?? ""] ?? [])]);
}

/** @param {HTMLElement} group */
async function keepCharting(group) {
  const charts = [...group.querySelectorAll("figure")].map(drawChart);
  for (;;) {
    // The page's own refresh tells the reader of a failure.
    const reply = document.hidden ? null : await fetch(group.dataset.charts ?? "").catch(() => null);
    const columns = reply?.ok ? await reply.json().catch(() => null) : null;
    if (columns) charts.forEach((show) => show(columns));
    await new Promise((resolve) => setTimeout(resolve, chartRefreshMs));
  }
}

/** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-charts]")).forEach(keepCharting);
