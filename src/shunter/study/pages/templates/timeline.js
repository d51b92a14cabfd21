// The timeline: a map of busy devices from afar, and a named bar for each job from close by.
"use strict";

const MOST_BARS = 1500;
const MOST_ROWS = 320;
const COLUMNS = 480;
const MOST_DEVICE_TICKS = 24;
const ROWS_AROUND_A_JOB = 12;
const STEPS = [1, 5, 15, 60, 300, 900, 3600, 10800, 21600, 43200, ...[1, 2, 7, 14, 28, 91, 364].map((d) => d * 86400)];

// Plotly reads tags in every label.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const clipped = (text) => plain(text.length > 22 ? `${text.slice(0, 10)}…${text.slice(-11)}` : text);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function moment(seconds, step = 1) {
  const clock = new Date(Math.round(seconds) * 1000).toISOString().slice(11, step < 60 ? 19 : 16);
  const day = `day ${Math.floor(Math.round(seconds) / 86400)}`;
  return step < 86400 ? `${day} ${clock}` : day;
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

class Timeline {
  constructor(section, packed, jobs) {
    Object.assign(this, { packed, jobs, cases: [], found: -1, drawing: Promise.resolve() });
    this.chart = section.querySelector(".runs");
    this.status = section.querySelector("[role=status]");
    this.form = section.querySelector("form");
    const counts = jobs.owners.map(() => 0);
    jobs.owner.forEach((owner) => counts[owner]++);
    this.coloured = [...counts.keys()].sort((a, b) => counts[b] - counts[a]).slice(0, packed.colours.length);
  }

  async start() {
    await this.choose();
    const { closer, farther, whole, job } = this.form.elements;
    closer.onclick = () => this.zoom(1 / 3);
    farther.onclick = () => this.zoom(3);
    whole.onclick = () => this.show(this.whole);
    this.form.querySelector("select").onchange = () => this.choose();
    this.form.onsubmit = (event) => {
      event.preventDefault();
      this.find(job.value);
    };
    // Plotly takes the end of a swipe for a click. The browser cancels a pointer that scrolls.
    let isSwipe = false;
    this.chart.addEventListener("pointerdown", () => (isSwipe = false));
    this.chart.addEventListener("pointercancel", () => (isSwipe = true));
    this.chart.on("plotly_click", ({ points: [point] }) => {
      if (isSwipe) return;
      const bar = point.data.type === "bar";
      this.zoom(1 / 3, bar ? point.data.base[point.pointIndex] + point.data.x[point.pointIndex] / 2 : point.x, point.y);
    });
    this.chart.on("plotly_doubleclick", () => isSwipe || whole.onclick());
    this.chart.on("plotly_relayout", (change) => {
      const { xaxis, yaxis } = this.chart.layout;
      if (!Object.keys(change).some((key) => key.includes("range"))) return;
      this.show({ from: xaxis.range[0], to: xaxis.range[1], bottom: yaxis.range[0], top: yaxis.range[1] });
    });
  }

  async choose() {
    const at = this.form.querySelector("select").selectedIndex;
    if (!this.cases[at]) {
      const runs = await unpack(this.packed.cases[at]);
      this.cases[at] = { names: runs.names, kinds: runs.kinds, blocks: blocksOf(runs, this.jobs) };
    }
    this.case = this.cases[at];
    this.whole = { from: 0, to: this.packed.end, top: -0.5, bottom: Math.max(this.case.names.length, 1) - 0.5 };
    await this.show(this.view ?? this.whole);
  }

  zoom(factor, time = (this.view.from + this.view.to) / 2, row = (this.view.top + this.view.bottom) / 2) {
    const { from, to, top, bottom } = this.view;
    const span = (to - from) * factor;
    const rows = Math.max((bottom - top) * factor ** 0.6, Math.min(bottom - top, ROWS_AROUND_A_JOB));
    this.show({ from: time - span / 2, to: time + span / 2, top: row - rows / 2, bottom: row + rows / 2 });
  }

  find(id) {
    this.found = this.jobs.ids.includes(id) ? this.jobs.ids.indexOf(id) : this.jobs.ids.indexOf(id.trim());
    const own = this.case.blocks.filter((block) => block.job === this.found);
    if (!own.length) {
      this.status.textContent = this.found < 0 ? `There is no job ${id}.` : `Job ${id} held no device.`;
      return;
    }
    const { start, end, first, last } = own.reduce((a, b) => (b.end - b.start > a.end - a.start ? b : a));
    const [room, rows] = [Math.max(end - start, 1), ROWS_AROUND_A_JOB / 2];
    this.show({ from: start - room, to: end + room, top: first - rows - 0.5, bottom: last + rows + 0.5 });
  }

  show(wanted) {
    const within = (low, high, least, most) => {
      const span = Math.min(Math.max(high - low, 1), most - least);
      const begin = Math.min(Math.max(low, least), most - span);
      return [begin, begin + span];
    };
    const [from, to] = within(wanted.from, wanted.to, 0, this.whole.to);
    const [top, bottom] = within(wanted.top, wanted.bottom, -0.5, this.whole.bottom);
    this.view = { from, to, top, bottom };
    return (this.drawing = this.drawing.then(() => this.draw()));
  }

  async draw() {
    const blocks = blocksIn(this.case.blocks, this.view);
    const isClose = blocks.length <= MOST_BARS;
    await Plotly.react(this.chart, isClose ? this.bars(blocks) : [this.map(blocks)], this.layout(), { ...CONFIG, doubleClick: false });
    const jobs = counted(new Set(blocks.map((block) => block.job)).size, "job");
    this.status.textContent = isClose
      ? `${jobs} in view, coloured by ${this.packed.ownerWord}. Point at one for its details.`
      : `${jobs} in view. Darker means busier; zoom in to see single jobs.`;
  }

  layout() {
    const { from, to, top, bottom } = this.view;
    const wanted = ((to - from) * 90) / this.chart.clientWidth;
    const step = STEPS.find((each) => each >= wanted) ?? Math.ceil(wanted / 86400) * 86400;
    const times = multiples(step, from, to);
    const every = 2 ** Math.max(Math.ceil(Math.log2((bottom - top) / MOST_DEVICE_TICKS)), 0);
    const devices = multiples(every, top, bottom).filter((at) => at < this.case.names.length);
    return {
      template: TEMPLATE,
      ...DRAGGING,
      barmode: "overlay",
      legend: { itemclick: false, itemdoubleclick: false },
      xaxis: {
        title: { text: "time since the first job" },
        range: [from, to],
        tickvals: times,
        ticktext: times.map((time) => moment(time, step).replace(/ (?=\d+:)/, "<br>")),
      },
      yaxis: {
        range: [bottom, top],
        tickvals: devices,
        ticktext: devices.map((at) => clipped(this.case.names[at])),
        showgrid: false,
        zeroline: false,
      },
    };
  }

  map(blocks) {
    const { from, to, top, bottom } = this.view;
    const first = Math.round(top);
    const each = Math.ceil((bottom - top) / MOST_ROWS);
    const rows = Math.ceil((bottom + 0.5 - first) / each);
    const width = (to - from) / COLUMNS;
    return {
      type: "heatmap",
      z: busyGrid(blocks, this.view, { first, rows, each, columns: COLUMNS }),
      ...{ x0: from + width / 2, dx: width, y0: first + (each - 1) / 2, dy: each, zmin: 0, zmax: 1 },
      colorscale: [[0, "#ffffff"], [1, this.packed.colours[0]]],
      showscale: false,
      hoverinfo: "none",
    };
  }

  bars(blocks) {
    const { from, to, top, bottom } = this.view;
    const lanes = lanesOf(blocks);
    const traces = [...this.coloured.map((owner) => clipped(this.jobs.owners[owner])), "others"].map((name, at) => ({
      ...{ type: "bar", orientation: "h", name, base: [], x: [], y: [], width: [], text: [], hovertext: [] },
      ...{ hoverinfo: "text", textposition: "inside", insidetextanchor: "middle", textangle: 0 },
      textfont: { color: "#1f2328" },
      marker: { color: `${this.packed.colours[at] ?? "#8c959f"}88`, line: { color: [], width: [] } },
    }));
    for (const block of blocks) {
      const trace = traces.at(this.coloured.indexOf(this.jobs.owner[block.job]));
      const { lane, ends } = lanes.get(block) ?? { lane: 0, ends: [block.end] };
      // Bars are cut to the view, so that their names stay in sight.
      const [left, right] = [Math.max(block.start, from), Math.min(block.end, to)];
      const [upper, lower] = [Math.max(block.first - 0.5, top), Math.min(block.last + 0.5, bottom)];
      const height = (lower - upper) / ends.length;
      const id = clipped(this.jobs.ids[block.job]);
      const hasRoom =
        ((right - left) / (to - from)) * this.chart.clientWidth > 6 * Math.min(id.length, 10) + 8 &&
        (height / (bottom - top)) * this.chart.clientHeight > 16;
      trace.base.push(left);
      trace.x.push(right - left);
      trace.y.push(upper + (lane + 0.5) * height);
      trace.width.push(height);
      trace.text.push(hasRoom ? id : "");
      trace.hovertext.push(this.describe(block));
      trace.marker.line.color.push(block.job === this.found ? "#1f2328" : "#ffffff");
      trace.marker.line.width.push(block.job === this.found ? 3 : 0.6);
    }
    return traces.filter((trace) => trace.x.length);
  }

  describe({ job, start, end, count, first, last }) {
    const { names, kinds } = this.case;
    const place = first === last ? names[first] : `${names[first]} to ${names[last]}`;
    return [
      `job ${this.jobs.ids[job]}`,
      `${this.packed.ownerWord} ${this.jobs.owners[this.jobs.owner[job]]}`,
      `${count} ${kinds[first]}; here on ${place}`,
      `submitted ${moment(this.jobs.submit[job] / 1000)}`,
      `from ${moment(start)} to ${moment(end)}`,
    ].map(plain).join("<br>");
  }
}

(async () => {
  const section = document.getElementById("timeline");
  if (!section) return;
  const packed = JSON.parse(section.querySelector("script").textContent);
  await new Timeline(section, packed, await unpack(packed.jobs)).start();
})();
