// Draws the charts that render.py embedded, and links the zoom and hover of those on the time axis.
"use strict";
(() => {
  const PRINT_WIDTH_PX = 680;
  const { charts, colours } = JSON.parse(document.getElementById("data").textContent);
  const elements = document.querySelectorAll(".chart");
  charts.forEach((chart, index) => (chart.element = elements[index]));
  const timed = charts.filter((chart) => chart.is_timed);
  const config = { displayModeBar: false, showTips: false, doubleClick: false };
  // A finger on a chart should scroll the page until the reader asks to zoom.
  const isTouch = matchMedia("(pointer: coarse)").matches;
  const view = { streams: "together", range: null, widthPx: null, canDrag: !isTouch };

  function tracesOf(chart) {
    if (view.streams === "together" || !chart.streams.length) return chart.traces;
    const band = chart.traces.filter((trace) => trace.type === "bar");
    if (view.streams !== "overlaid") {
      const own = chart.streams[view.streams];
      return [...own.map((points, index) => ({ ...chart.traces[index], ...points })), ...band];
    }
    const first = chart.traces[0];
    const isFew = chart.streams.length <= colours.length;
    const lines = chart.streams.map(([points], number) => ({
      ...first,
      ...points,
      name: `${first.name}, ${isFew ? `stream ${number}` : "each stream"}`,
      meta: number,
      hovertemplate: `${first.hovertemplate}<extra>stream %{meta}</extra>`,
      fill: "none",
      showlegend: isFew || number === 0,
      legendgroup: isFew ? "" : "streams",
      opacity: isFew ? 1 : 0.35,
      line: { width: 1, color: isFew ? colours[number] : colours[0] },
    }));
    return [...lines, ...band];
  }

  function layoutOf(chart) {
    const own = JSON.parse(JSON.stringify(chart.layout));
    const axis = { gridcolor: "#e8eaed", zerolinecolor: "#888", ticks: "outside", tickcolor: "#bbb", fixedrange: true };
    const layout = {
      width: view.widthPx || chart.element.clientWidth,
      height: chart.height_px,
      font: { family: "system-ui, sans-serif", size: 12, color: "#222" },
      margin: { l: 62, r: 14, t: 8, b: chart.is_timed ? 28 : 44 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      barmode: "overlay",
      uniformtext: { mode: "hide", minsize: 10 },
      hovermode: "closest",
      hoverlabel: { namelength: -1 },
      dragmode: chart.is_timed && view.canDrag && "zoom",
      ...own,
      xaxis: { ...axis, ...own.xaxis },
      yaxis: { ...axis, ...own.yaxis },
    };
    if (!chart.is_timed) return layout;
    const range = [...(view.range || own.xaxis.range)];
    Object.assign(layout.xaxis, { range, fixedrange: false, ticksuffix: " s", hoverformat: ",.3~f" });
    Object.assign(layout.xaxis, { tickformat: ",~f", spikethickness: 1, zeroline: false });
    if (view.streams !== "overlaid") layout.hovermode = "x unified";
    return layout;
  }

  function draw(some) {
    const drawn = some.map((one) => Plotly.react(one.element, tracesOf(one), layoutOf(one), config));
    return Promise.all(drawn);
  }

  function show(change, some = timed) {
    Object.assign(view, change);
    return draw(some);
  }

  function link(chart) {
    const others = timed.filter((other) => other !== chart);
    chart.element.on("plotly_relayout", (change) => {
      if (!("xaxis.range[0]" in change || "xaxis.range[1]" in change)) return;
      show({ range: [...chart.element.layout.xaxis.range] }, others);
    });
    chart.element.on("plotly_doubleclick", () => show({ range: null }));
    chart.element.on("plotly_hover", ({ event, points }) => {
      // Only a reader's hover has a target; the ones made here must not echo.
      if (!event?.target || view.streams === "overlaid") return;
      others.forEach((other) => Plotly.Fx.hover(other.element, { xval: points[0].x }, "xy"));
    });
    chart.element.addEventListener("mouseleave", () =>
      others.forEach((other) => Plotly.Fx.unhover(other.element)),
    );
  }

  function loadStreams() {
    const element = document.getElementById("stream-data");
    if (!element) return;
    JSON.parse(element.textContent).forEach((streams, index) => (charts[index].streams = streams));
    element.remove();
  }

  function wireControls() {
    const button = document.getElementById("reset");
    if (isTouch && button) button.textContent = "Zoom";
    button?.addEventListener("click", () => {
      const canDrag = !isTouch || !view.canDrag;
      button.textContent = canDrag ? "Reset zoom" : "Zoom";
      show({ range: null, canDrag });
    });
    const streams = document.getElementById("streams");
    streams?.addEventListener("change", () => {
      loadStreams();
      show({ streams: streams.value });
    });
    addEventListener("beforeprint", () => show({ widthPx: PRINT_WIDTH_PX }, charts));
    addEventListener("afterprint", () => show({ widthPx: null }, charts));
    addEventListener("resize", () =>
      draw(charts.filter(({ element }) => element.layout.width !== element.clientWidth)),
    );
  }

  draw(charts).then(() => {
    timed.forEach(link);
    wireControls();
    document.body.dataset.drawn = "true";
  });
})();
