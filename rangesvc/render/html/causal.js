"use strict";
// One small plot for each causal curve, all on the same scale.
(() => {
  const { byId, color, data, element } = page;
  const BATCH = 24;
  // One wild point would flatten every other curve, so only its own plot stretches past this.
  const WIDEST_PERCENT = 100;
  let most = BATCH;

  /** Text that is not a regular expression, such as "f(int", is searched for as it is. */
  function matcher(id) {
    const text = byId(id).value;
    try {
      const pattern = new RegExp(text);
      return (name) => pattern.test(name);
    } catch {
      return (name) => name.includes(text);
    }
  }

  // The twins of Python's `Curve` and `ORDERS`, so that the Speedups filter gives what `-s` gives.
  const spedUp = (curve) => curve.points.filter((point) => point.speedup);
  const gains = (curve) => (spedUp(curve).length ? spedUp(curve).map((point) => point.program_speedup) : [0]);

  function meanHeight(curve, height) {
    let area = 0, left = 0, low = 0;
    for (const point of spedUp(curve)) {
      area += ((point.speedup - left) * (low + height(point))) / 2;
      [left, low] = [point.speedup, height(point)];
    }
    return area / (left || 1);
  }

  const impact = (curve) => meanHeight(curve, (point) => point.program_speedup);
  const isInconclusive = (curve) =>
    curve.noise === null || Math.abs(impact(curve)) <= meanHeight(curve, (point) => Math.max(point.error, curve.noise));

  const ORDERS = {
    impact: (curve) => -impact(curve),
    max: (curve) => -Math.max(...gains(curve)),
    min: (curve) => Math.min(...gains(curve)),
    name: () => 0,
  };

  function selected() {
    const [isName, isPoint] = [matcher("names"), matcher("points")];
    const speedups = new Set(byId("speedups").value.match(/[\d.]+/g)?.map(Number));
    const least = Math.max(1, Math.min(Number(byId("least").value), speedups.size || Infinity));
    const isWanted = (speedup) => !speedups.size || speedups.has(speedup);
    const order = byId("order").value, key = ORDERS[order];
    const isLast = (curve) => order !== "name" && isInconclusive(curve);
    return data.curves // in order of name, which settles ties
      .map((curve) => ({
        ...curve,
        points: curve.points.filter((point) => isWanted(point.speedup)),
        no_progress_at: curve.no_progress_at.filter(isWanted),
      }))
      .filter((curve) => isName(curve.name) && isPoint(curve.progress_point) && curve.points.length >= least)
      .sort((one, other) => isLast(one) - isLast(other) || key(one) - key(other));
  }

  function card(curve, index) {
    const stalls = curve.no_progress_at.length ? `; no progress at ${curve.no_progress_at.join("%, ")}%` : "";
    const why = curve.noise === null ? "no trial was repeated" : "its errors cover zero";
    const doubt = isInconclusive(curve) ? `, inconclusive: ${why}` : "";
    const facts = `${curve.kind} of ${curve.progress_point}; impact ${impact(curve).toFixed(2)}%${doubt}${stalls}`;
    const name = element("strong", {}, curve.name);
    const caption = element("figcaption", {}, name, element("p", { className: "note" }, facts));
    const ariaLabel = `The program's speedup for each speedup of ${curve.name}`;
    const plot = element("div", { id: `curve-${index}`, className: "plot", role: "img", ariaLabel });
    return element("figure", {}, caption, plot);
  }

  function describe(curve, { speedup, program_speedup, error, trials }) {
    const spread = trials > 1 ? ` ± ${error.toFixed(2)}, ${page.count(trials)} trials` : ", 1 trial";
    const name = page.label(page.shorten(curve.name, 32));
    return `${name}<br>${speedup}% faster: ${program_speedup.toFixed(2)}%${spread}`;
  }

  function draw(curve, index, [low, high]) {
    const { points } = curve;
    const heights = points.map((point) => point.program_speedup);
    const trace = {
      x: points.map((point) => point.speedup),
      y: heights,
      error_y: { array: points.map((point) => point.error), color: color("muted"), thickness: 1, width: 2 },
      mode: "lines+markers",
      line: isInconclusive(curve) ? { color: color("muted"), dash: "dot" } : { color: color("accent") },
      marker: { size: 7, symbol: points.map((point) => (point.trials > 1 ? "circle" : "circle-open")) },
      hovertext: points.map((point) => describe(curve, point)),
      hoverinfo: "text",
    };
    const bottom = Math.min(low, ...heights);
    const margin = (high - bottom) / 20;
    page.draw(`curve-${index}`, [trace], {
      height: 240,
      margin: { l: 0, r: 16, t: 4, b: 4 },
      xaxis: { title: { text: "Its speedup" }, ticksuffix: "%", range: [-4, 104], dtick: 25 },
      yaxis: {
        title: { text: "Program speedup" },
        ticksuffix: "%",
        range: [bottom - margin, high + margin],
        zeroline: true,
        zerolinecolor: color("muted"),
      },
    });
  }

  function scale(curves) {
    const points = curves.flatMap((curve) => curve.points);
    const low = points.reduce((least, point) => Math.min(least, point.program_speedup - point.error), 0);
    const high = points.reduce((top, point) => Math.max(top, point.program_speedup + point.error), 1);
    return [Math.max(low, -WIDEST_PERCENT), Math.min(high, WIDEST_PERCENT)];
  }

  function render() {
    const curves = selected();
    const shown = curves.slice(0, most);
    const range = scale(shown);
    byId("cards").querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
    byId("cards").replaceChildren(...shown.map(card));
    shown.forEach((curve, index) => draw(curve, index, range));
    byId("shown").textContent = `Showing ${page.count(shown.length)} of ${page.count(data.curves.length)} curves.`;
    byId("cards").ariaBusy = false;
    byId("more").hidden = shown.length === curves.length;
  }

  let typing;
  byId("filters").oninput = () => {
    byId("cards").ariaBusy = true;
    clearTimeout(typing);
    typing = setTimeout(render, 150);
  };
  byId("more").onclick = () => {
    most += BATCH;
    render();
  };
  byId("order").value = data.order;
  if (data.light) {
    if (page.isDark()) byId("theme").click();
    document.documentElement.dataset.theme = "light";
  }
  page.paint(render);
})();
