"use strict";
// Step times and the heat map of ranks.
(() => {
  const { color, duration, label, shorten } = page;
  const { steps, heat } = page.data;
  const LETTER_PX = 8, COLOUR_BAR_PX = 100;

  function drawSteps() {
    const [unit, size] = page.unit(Math.max(...steps.most));
    const line = (name, key, shade, dash) => ({
      type: "scatter", mode: steps.number.length > 100 ? "lines" : "lines+markers", name, hoverinfo: "text",
      x: steps.number,
      y: steps[key].map((ns) => ns / size),
      line: { color: color(shade), dash, width: 2 },
      hovertext: steps[key].map(
        (ns, at) => `step ${steps.number[at]}, ${name}: ${duration(ns)}${key === "most" ? ` (${label(steps.slowest[at])})` : ""}`,
      ),
    });
    const traces = steps.several
      ? [line("slowest", "most", "hot", "dash"), line("median", "median", "accent"), line("fastest", "least", "muted", "dot")]
      : [line("time", "median", "accent")];
    page.draw("steps-plot", traces, {
      height: 240, showlegend: steps.several, legend: { orientation: "h", y: 1, yanchor: "bottom" },
      xaxis: { title: { text: "step", standoff: 10 }, tickformat: "d", dtick: steps.number.at(-1) - steps.number[0] < 20 ? 1 : undefined },
      yaxis: { title: { text: unit, standoff: 10 }, rangemode: "tozero" },
    });
  }

  /** As many columns as have room for their rank's number. The hottest is always one. */
  function labelledColumns(excess, cellsPx) {
    const labelPx = LETTER_PX * (String(heat.ranks.at(-1)).length + 1);
    const stride = Math.ceil((labelPx * heat.ranks.length) / Math.max(cellsPx, labelPx));
    const peaks = heat.ranks.map((_, column) => Math.max(...excess.map((row) => row[column])));
    const hottest = peaks.indexOf(Math.max(...peaks));
    return [...heat.ranks.keys()].filter((column) => (column - hottest) % stride === 0);
  }

  function drawHeat() {
    const excess = heat.ns.map((row, at) => row.map((ns) => (ns === null ? null : ns - heat.median[at])));
    // A floor on the scale keeps noise among equal ranks pale.
    const reach = Math.max(1, 0.05 * Math.max(...heat.median), ...excess.flat().map(Math.abs));
    const [unit, size] = page.unit(reach);
    const hover = (ns, row, column) =>
      `${label(shorten(heat.paths[row], 120))}<br>rank ${heat.ranks[column]}: ` +
      `${ns === null ? "absent" : duration(ns)}, median ${duration(heat.median[row])}`;
    const trace = {
      type: "heatmap", xgap: 1, ygap: 1, zmin: -reach / size, zmax: reach / size, hoverinfo: "text",
      z: excess.map((row) => row.map((ns) => (ns === null ? null : ns / size))),
      text: heat.ns.map((row, at) => row.map((ns, column) => hover(ns, at, column))),
      colorscale: [[0, color("accent")], [0.5, color("panel")], [1, color("hot")]],
      colorbar: { title: { text: `${unit} over the median`, side: "right" }, thickness: 12, outlinewidth: 0 },
    };
    const width = page.byId("heat-plot").clientWidth;
    const letters = Math.min(52, Math.floor((width * 0.4) / LETTER_PX));
    const paths = heat.paths.map((path) => shorten(path, letters));
    const cellsPx = width - LETTER_PX * Math.max(...paths.map((path) => path.length)) - COLOUR_BAR_PX;
    const columns = labelledColumns(excess, cellsPx);
    const axis = { showgrid: false, ticks: "", tickangle: 0 };
    page.draw("heat-plot", [trace], {
      height: Math.max(220, 22 * heat.paths.length + 70),
      xaxis: { ...axis, tickvals: columns, ticktext: columns.map((at) => String(heat.ranks[at])), title: { text: "rank", standoff: 10 } },
      yaxis: { ...axis, tickvals: [...paths.keys()], ticktext: paths.map((path) => `${label(path)} `), autorange: "reversed" },
    });
  }

  if (steps) page.paint(drawSteps);
  if (heat) page.paint(drawHeat);
})();
