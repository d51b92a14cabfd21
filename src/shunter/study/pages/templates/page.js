// Draws the charts that are in sight, and switches between policies' panels.
"use strict";

const AXIS = { automargin: true, gridcolor: "#eaeef2", zerolinecolor: "#8c959f", ticklabelstandoff: 3 };
const TEMPLATE = {
  layout: {
    font: { family: "system-ui, sans-serif", size: 12, color: "#1f2328" },
    margin: { l: 10, r: 16, t: 10, b: 10 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    hoverlabel: { namelength: -1 },
    xaxis: AXIS,
    yaxis: AXIS,
  },
};
// The mode bar is off, as one of its buttons would upload the chart.
const CONFIG = { responsive: true, displayModeBar: false, showTips: false };

// On a touch screen a drag must scroll the page.
const DRAGGING = matchMedia("(pointer: coarse)").matches ? { dragmode: false } : {};

async function drawCharts() {
  for (const chart of document.querySelectorAll(".chart")) {
    const source = chart.querySelector("script");
    if (!source || chart.closest("[hidden]")) continue;
    source.remove();
    const { data, layout } = JSON.parse(source.textContent);
    await Plotly.newPlot(chart, data, { template: TEMPLATE, ...layout, ...DRAGGING }, CONFIG);
    await new Promise((resume) => setTimeout(resume));
  }
}

for (const group of document.querySelectorAll(".panels")) {
  const choice = group.querySelector("select");
  choice.addEventListener("change", () => {
    group.querySelectorAll(".panel").forEach((panel, at) => (panel.hidden = at !== choice.selectedIndex));
    group.querySelectorAll(".panel:not([hidden]) .js-plotly-plot").forEach((chart) => Plotly.Plots.resize(chart));
    drawCharts();
  });
}

drawCharts().then(() => (document.body.dataset.drawn = ""));
