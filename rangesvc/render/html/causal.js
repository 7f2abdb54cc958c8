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

  function selected() {
    const [isName, isPoint] = [matcher("names"), matcher("points")];
    const speedups = new Set(byId("speedups").value.match(/[\d.]+/g)?.map(Number));
    const least = Math.max(1, Math.min(Number(byId("least").value), speedups.size || Infinity));
    const isWanted = (point) => !speedups.size || speedups.has(point.speedup);
    return data.orders[byId("order").value]
      .map((place) => ({ ...data.curves[place], points: data.curves[place].points.filter(isWanted) }))
      .filter((curve) => isName(curve.name) && isPoint(curve.progress_point) && curve.points.length >= least);
  }

  function card(curve, index) {
    const stalls = curve.no_progress_at.length ? `; no progress at ${curve.no_progress_at.join("%, ")}%` : "";
    const facts = `${curve.kind} of ${curve.progress_point}; impact ${curve.impact.toFixed(2)}%${stalls}`;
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
    const gains = points.map((point) => point.program_speedup);
    const trace = {
      x: points.map((point) => point.speedup),
      y: gains,
      error_y: { array: points.map((point) => point.error), color: color("muted"), thickness: 1, width: 2 },
      mode: "lines+markers",
      line: { color: color("accent") },
      marker: { size: 7, symbol: points.map((point) => (point.trials > 1 ? "circle" : "circle-open")) },
      hovertext: points.map((point) => describe(curve, point)),
      hoverinfo: "text",
    };
    const bottom = Math.min(low, ...gains);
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
    byId("more").hidden = shown.length === curves.length;
  }

  let typing;
  byId("filters").oninput = () => {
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
