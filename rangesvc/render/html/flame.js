"use strict";
// Bars, because Plotly's icicle chart draws nothing when children exceed their parent.
const flame = (() => {
  const { byId, element, label, shorten, duration, count } = page;
  const MOST_LEVELS = 24, MOST_BARS = 1000, MOST_CHOICES = 50, NARROWEST = 0.002;
  const LEVEL_PX = 26, LETTER_PX = 7.2;
  const measure = byId("measure");
  let top = ranges.root;

  /** A range's room is its time, or its children's room if that is more. */
  function measureRoom(key) {
    for (const range of [ranges.root, ...ranges.all].reverse()) {
      range.room = Math.max(range[key] ?? 0, range.children.reduce((sum, child) => sum + child.room, 0));
    }
  }

  const widestFirst = (range) => range.children.filter((child) => child.room).sort((a, b) => b.room - a.room);

  function layOut(key) {
    const queue = [{ range: top, start: 0, level: top === ranges.root ? -1 : 0 }];
    const bars = [];
    let omitted = 0;
    for (const { range, start, level } of queue) {
      const fits = level < MOST_LEVELS && bars.length < MOST_BARS && range.room >= top.room * NARROWEST;
      if (range[key] && fits) bars.push({ range, start, level });
      else if (range[key]) omitted++;
      let next = start;
      for (const child of widestFirst(range)) {
        queue.push({ range: child, start: next, level: level + 1 });
        next += child.room;
      }
    }
    return { bars, omitted };
  }

  function fill(name) {
    let hue = 0;
    for (const letter of name) hue = (hue * 31 + letter.codePointAt(0)) % 997;
    return `hsl(${165 + (hue % 100)}, ${page.isDark() ? "42%, 33%" : "62%, 81%"})`;
  }

  function caption(range, key, width) {
    const letters = Math.floor(((range[key] / top.room) * width - 8) / LETTER_PX);
    const whole = `${range.name} · ${duration(range[key])}`;
    if (letters < 4) return "";
    if (whole.length <= letters) return label(whole);
    const name = [...range.name];
    return label(name.length <= letters ? range.name : `${name.slice(0, letters - 1).join("")}…`);
  }

  function describe(bars, omitted, key) {
    const what = `${measure.value.toUpperCase()} time`;
    if (!top.room) return `No ${what} here.`;
    const notes = [`${top === ranges.root ? top.name : ranges.path(top)}: ${what}, summed over the job. Click a bar to zoom.`];
    if (bars.some(({ range }) => range.room > range[key])) {
      notes.push("Children that run at the same time can add up to more than their parent, and reach past its end.");
    }
    if (omitted) notes.push(`Too narrow or deep to draw until you zoom: ${count(omitted)} ranges.`);
    return notes.join(" ");
  }

  function draw() {
    const key = `${measure.value}_ns`;
    measureRoom(key);
    const { bars, omitted } = layOut(key);
    const levels = Math.max(0, ...bars.map((bar) => bar.level)) + 1;
    const width = byId("flame-plot").clientWidth;
    const hover = (range) =>
      `${label(shorten(ranges.path(range), 120))}<br>${duration(range[key])}, ` +
      `self ${duration(range[`${measure.value}_self_ns`])}, count ${count(range.count)}`;
    const trace = {
      type: "bar", orientation: "h", width: 1, hoverinfo: "text",
      textposition: "inside", insidetextanchor: "start", textangle: 0, constraintext: "none",
      x: bars.map(({ range }) => range[key]),
      base: bars.map(({ start }) => start),
      y: bars.map(({ level }) => level),
      customdata: bars.map(({ range }) => range.id),
      text: bars.map(({ range }) => caption(range, key, width)),
      hovertext: bars.map(({ range }) => hover(range)),
      textfont: { color: page.color("text") },
      marker: { color: bars.map(({ range }) => fill(range.name)), line: { color: page.color("back"), width: 1 } },
    };
    page.draw("flame-plot", [trace], {
      height: Math.max(levels, 2) * LEVEL_PX + 8, barmode: "overlay", hovermode: "closest",
      xaxis: { visible: false, range: [0, top.room || 1] },
      yaxis: { visible: false, range: [Math.max(levels, 2) - 0.5, -0.5] },
    });
    byId("flame-note").textContent = describe(bars, omitted, key);
    const choices = widestFirst(top).slice(0, MOST_CHOICES);
    byId("inside").replaceChildren(...choices.map((child) => element("option", { value: child.id }, child.name)));
    byId("zoom-in").ariaDisabled = !choices.length;
    byId("zoom-out").ariaDisabled = byId("zoom-reset").ariaDisabled = top === ranges.root;
  }

  function zoom(range) {
    top = range ?? top;
    draw();
  }

  if (!page.data.has_gpu) measure.options[0].remove();
  if (!ranges.all.some((range) => range.gpu_ns)) measure.value = "cpu";
  measure.onchange = draw;
  byId("zoom-in").onclick = () => zoom(ranges.all[byId("inside").value]);
  byId("zoom-out").onclick = () => zoom(top.parent);
  byId("zoom-reset").onclick = () => zoom(ranges.root);
  page.paint(draw);
  byId("flame-plot").on("plotly_click", ({ points }) => zoom(ranges.all[points[0].customdata]));
  return { zoom };
})();
