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
  const PAUSE_MS = 30; // Between two charts, for scrolling and clicks.
  let timer = null;

  function themed(figure) {
    const style = getComputedStyle(document.documentElement);
    const text = JSON.stringify({ ...figure, layout: { ...figure.layout, template } });
    return JSON.parse(text.replace(/"var\((--[\w-]+)\)"/g, (_, name) => `"${style.getPropertyValue(name).trim()}"`));
  }

  function add(element, figure, onPoint) {
    if (!window.Plotly) {
      element.textContent = "This copy of the page is away from its store's plotly.js, so it has no charts.";
      return;
    }
    figures.set(element, { figure, onPoint });
    queue(element);
  }

  function remove(element) {
    figures.delete(element);
    waiting.delete(element);
    Plotly.purge(element);
  }

  function queue(element) {
    waiting.add(element);
    timer ??= setTimeout(drawNearest, PAUSE_MS);
  }

  async function drawNearest() {
    const distance = (element) => Math.abs(element.getBoundingClientRect().top);
    const [element] = [...waiting].sort((a, b) => distance(a) - distance(b));
    if (waiting.delete(element)) {
      const { figure, onPoint } = figures.get(element);
      await Plotly.newPlot(element, { ...themed(figure), config: { displayModeBar: false, responsive: true } });
      if (onPoint) element.on("plotly_click", ({ points }) => onPoint(points[0]));
    }
    timer = waiting.size ? setTimeout(drawNearest, PAUSE_MS) : null;
  }

  for (const data of document.querySelectorAll(".chart + script")) {
    add(data.previousElementSibling, JSON.parse(data.textContent));
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => [...figures.keys()].forEach(queue));
  return { add, remove };
})();

// A link to a folded entry unfolds it.
function unfoldTarget() {
  document.querySelector("details:target")?.setAttribute("open", "");
}
addEventListener("hashchange", unfoldTarget);
addEventListener("load", unfoldTarget);
