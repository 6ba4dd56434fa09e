// Draws each figure in the page's theme, nearest the reader first, so that a long page opens at once.
const charts = (() => {
  const axis = {
    gridcolor: "var(--grid)", linecolor: "var(--line)", zeroline: false, automargin: true, title: { standoff: 8 },
  };
  const template = {
    layout: {
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "var(--muted)" },
      margin: { l: 44, r: 12, t: 12, b: 40 },
      xaxis: axis,
      yaxis: axis,
      showlegend: false,
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: "var(--card)", bordercolor: "var(--line)", font: { color: "var(--text)" }, align: "left" },
    },
  };
  const figures = new Map();
  const waiting = new Set();

  function themed(figure) {
    const style = getComputedStyle(document.documentElement);
    const text = JSON.stringify({ ...figure, layout: { ...figure.layout, template } });
    return JSON.parse(text.replace(/"var\((--[\w-]+)\)"/g, (_, name) => `"${style.getPropertyValue(name).trim()}"`));
  }

  function draw(element, figure = figures.get(element)) {
    figures.set(element, figure);
    waiting.delete(element);
    return Plotly.react(element, { ...themed(figure), config: { displayModeBar: false, responsive: true } });
  }

  function remove(element) {
    figures.delete(element);
    waiting.delete(element);
    Plotly.purge(element);
  }

  function drawWaiting() {
    const distance = (element) => Math.abs(element.getBoundingClientRect().top);
    const [nearest] = [...waiting].sort((a, b) => distance(a) - distance(b));
    if (nearest) draw(nearest).then(() => setTimeout(drawWaiting, 16));
  }

  function drawAll() {
    for (const element of figures.keys()) waiting.add(element);
    setTimeout(drawWaiting);
  }

  for (const data of document.querySelectorAll(".chart + script")) {
    figures.set(data.previousElementSibling, JSON.parse(data.textContent));
    waiting.add(data.previousElementSibling);
  }
  addEventListener("load", () => setTimeout(drawWaiting));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  return { draw, remove };
})();

// A link to a folded entry unfolds it.
function unfoldTarget() {
  document.querySelector("details:target")?.setAttribute("open", "");
}
addEventListener("hashchange", unfoldTarget);
addEventListener("load", unfoldTarget);
