"use strict";
// Bars, because Plotly's icicle chart draws nothing when children exceed their parent.
const flame = (() => {
  const { byId, element, label, shorten, duration, count } = page;
  const MOST_LEVELS = 24, MOST_BARS = 1000, MOST_CHOICES = 50, NARROWEST = 0.002;
  const LEVEL_PX = 26, LETTER_PX = 7.2;
  const SELF = "A tooltip’s “self” is the part outside the range’s children.";
  const BACKWARD = "A bar is the time that autograd later spent on the operators of that forward range.";
  const FLAT = "With --by, a bar is a name’s self time: the part outside the ranges within it.";
  const MEANINGS = {
    gpu: SELF,
    cpu: `Waits count, and ranges that overlap each count in full, so a width is no share of the run. ${SELF}`,
    backward_gpu: BACKWARD,
    backward_cpu: BACKWARD,
  };
  const measure = byId("measure");
  let top = ranges.root;

  // The rows of a flat table overlap, and only their self times can stand side by side.
  const keyOf = (name) => `${name}${page.data.flat ? "_self" : ""}_ns`;

  /** A range's room is its time, or its children's room if that is more. */
  function measureRoom(key) {
    for (const range of [ranges.root, ...ranges.byId].reverse()) {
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

  function fill({ name, isUnattributed }) {
    if (isUnattributed) return page.color("panel");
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
    const what = measure.selectedOptions[0].text;
    if (!top.room) return `No ${what} here.`;
    const notes = [
      `${top === ranges.root ? top.name : ranges.path(top)}: ${what}, summed over the job.`,
      `The full width is ${duration(top.room)}. Click a bar to zoom.`,
      page.data.flat ? FLAT : MEANINGS[measure.value],
    ];
    if (bars.some(({ range }) => range.isUnattributed)) notes.push("A hatched bar is work that belongs to no range.");
    if (bars.some(({ range }) => range.room > range[key])) {
      notes.push("Children that run at the same time can add up to more than their parent, and reach past its end.");
    }
    if (omitted) notes.push(`Too narrow or deep to draw until you zoom: ${count(omitted)} range${omitted > 1 ? "s" : ""}.`);
    return notes.join(" ");
  }

  function draw() {
    const key = keyOf(measure.value);
    measureRoom(key);
    const { bars, omitted } = layOut(key);
    const levels = Math.max(0, ...bars.map((bar) => bar.level)) + 1;
    const width = byId("flame-plot").clientWidth;
    const hover = (range) => {
      const self = range[`${measure.value}_self_ns`];
      const figures = [
        duration(range[key]),
        ...(self === undefined || page.data.flat ? [] : [`self ${duration(self)}`]),
        range.isUnattributed ? `events ${count(range.gpu_events)}` : `count ${count(range.count)}`,
      ];
      return `${label(shorten(ranges.path(range), 120))}<br>${figures.join(", ")}`;
    };
    const [muted, back] = ["muted", "back"].map(page.color);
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
      marker: {
        color: bars.map(({ range }) => fill(range)),
        pattern: {
          shape: bars.map(({ range }) => (range.isUnattributed ? "/" : "")),
          bgcolor: page.color("panel"),
          fgcolor: muted,
          fgopacity: 0.35,
        },
        line: { color: bars.map(({ range }) => (range.isUnattributed ? muted : back)), width: 1 },
      },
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

  for (const option of [...measure.options]) {
    if (option.value !== "cpu" && !ranges.byId.some((range) => range[keyOf(option.value)])) option.remove();
  }
  measure.onchange = draw;
  byId("zoom-in").onclick = () => zoom(ranges.byId[byId("inside").value]);
  byId("zoom-out").onclick = () => zoom(top.parent);
  byId("zoom-reset").onclick = () => zoom(ranges.root);
  page.paint(draw);
  byId("flame-plot").on("plotly_click", ({ points }) => zoom(ranges.byId[points[0].customdata]));
  return { zoom };
})();
