// Unpacks what timeline.py packed, and picks out what lies in a view. Times are seconds.
"use strict";

async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

async function unpackColumn({ length, unit, bytes }) {
  const planes = new Uint8Array(await (await inflated(bytes)).arrayBuffer());
  const values = new Float64Array(length);
  for (let at = 0, sum = 0; at < length; at++) {
    let folded = 0;
    for (let byte = planes.length - length + at; byte >= 0; byte -= length) folded = folded * 256 + planes[byte];
    sum += (folded % 2 ? (1 - folded) / 2 : folded / 2) * unit;
    values[at] = sum;
  }
  return values;
}

async function unpack(packed) {
  const columns = {};
  for (const [name, value] of Object.entries(packed)) {
    columns[name] = await (typeof value === "string" ? (await inflated(value)).json() : unpackColumn(value));
  }
  return columns;
}

// A block is one run on neighbouring devices, from `first` to `last`.
function blocksOf(runs, jobs) {
  const blocks = [];
  let next = 0;
  runs.job.forEach((job, at) => {
    const startMs = jobs.submit[job] + runs.delay[at];
    const [start, end] = [startMs / 1000, (startMs + jobs.alone[job] + runs.extra[at]) / 1000];
    const count = runs.count[at];
    let block = null;
    for (const device of runs.devices.subarray(next, (next += count)).sort()) {
      if (block && device === block.last + 1) block.last = device;
      else blocks.push((block = { job, start, end, count, first: device, last: device }));
    }
  });
  return blocks;
}

function blocksIn(blocks, { from, to, top, bottom }) {
  return blocks.filter((b) => b.end >= from && b.start <= to && b.last + 0.5 > top && b.first - 0.5 < bottom);
}

// Jobs that share a device lie side by side in its row. Each gets a lane, and its crowd's width.
function lanesOf(blocks) {
  const lanes = new Map();
  const crowds = new Map();
  for (const block of blocks.filter((b) => b.count === 1).sort((a, b) => a.start - b.start)) {
    const isOver = (end) => end <= block.start;
    let ends = crowds.get(block.first);
    if (!ends || ends.every(isOver)) crowds.set(block.first, (ends = []));
    const free = ends.findIndex(isOver);
    const lane = free < 0 ? ends.length : free;
    ends[lane] = block.end;
    lanes.set(block, { lane, ends });
  }
  return lanes;
}

// The busy share of each cell of a grid over the view. A row holds `each` devices.
function busyGrid(blocks, { from, to }, { first, rows, each, columns }) {
  const grid = Array.from({ length: rows }, () => new Float32Array(columns));
  const scale = columns / (to - from);
  for (const block of blocks) {
    const left = Math.max((block.start - from) * scale, 0);
    const right = Math.min((block.end - from) * scale, columns);
    for (let device = block.first; device <= block.last; device++) {
      const row = grid[Math.floor((device - first) / each)];
      for (let at = Math.floor(left); row && at < right; at++) {
        row[at] += (Math.min(right, at + 1) - Math.max(left, at)) / each;
      }
    }
  }
  return grid;
}
