"use strict";
// What every page shares: its data, the theme, and Plotly with the theme's colours.
const page = (() => {
  const root = document.documentElement;
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const painters = [];
  const byId = (id) => document.getElementById(id);
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : systemDark.matches);
  const UNITS = [["s", 1e9], ["ms", 1e6], ["us", 1e3], ["ns", 1]];

  /** Strings among the children become text nodes, never markup. */
  function element(tag, properties = {}, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  /** A variable of page.css, resolved for the theme. */
  function color(name) {
    const probe = document.body.appendChild(element("span", { style: `color: var(--${name})` }));
    const value = getComputedStyle(probe).color;
    probe.remove();
    return value;
  }

  /** Plotly reads labels as HTML, so every name must pass through this. */
  const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

  function shorten(text, most) {
    const letters = [...text];
    if (letters.length <= most) return text;
    const head = Math.floor((most - 1) / 2);
    return `${letters.slice(0, head).join("")}…${letters.slice(letters.length - (most - 1 - head)).join("")}`;
  }

  const unit = (ns) => UNITS.find(([, size]) => Math.abs(ns) >= size) ?? UNITS.at(-1);
  const count = (number) => number.toLocaleString("en-US");

  const decimals = (digits) =>
    new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" });
  const WHOLE = decimals(0), HUNDREDTHS = decimals(2);

  /** The twin of Python's `format_duration`, which rounds a float's exact value: hence the 30 digits. */
  function duration(ns) {
    const [name, size] = unit(ns);
    return `${(size === 1 ? WHOLE : HUNDREDTHS).format((ns / size).toFixed(30))} ${name}`;
  }

  function draw(id, traces, { xaxis, yaxis, ...layout }) {
    const axis = { gridcolor: color("line"), zeroline: false, automargin: true, fixedrange: true };
    const text = color("text");
    byId(id).style.height = `${layout.height}px`;
    const themed = {
      paper_bgcolor: color("back"),
      plot_bgcolor: color("back"),
      font: { color: text, family: "system-ui, sans-serif", size: 12 },
      hoverlabel: { bgcolor: color("panel"), bordercolor: color("line"), font: { color: text }, align: "left" },
      margin: { l: 0, r: 0, t: 4, b: 4 },
      showlegend: false,
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    };
    return Plotly.react(id, traces, themed, { displayModeBar: false, responsive: true });
  }

  /** Calls `painter` now, and whenever the theme or the width changes. */
  function paint(painter) {
    painters.push(painter);
    painter();
  }

  function repaint() {
    byId("theme").textContent = isDark() ? "Light theme" : "Dark theme";
    painters.forEach((painter) => painter());
  }

  // After Back, a browser would refill the controls, and tell no script that they had changed.
  for (const control of document.querySelectorAll("input, select")) control.autocomplete = "off";

  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(repaint, 150);
  });
  systemDark.addEventListener("change", repaint);
  byId("theme").hidden = false;
  byId("theme").onclick = () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    repaint();
  };
  repaint();

  const data = JSON.parse(byId("data").textContent);
  return { data, byId, isDark, element, color, label, shorten, unit, count, duration, draw, paint };
})();
