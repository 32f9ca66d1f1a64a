// What every page needs. Other people's text only ever goes through `textContent`.

export const $ = (id) => document.getElementById(id);
export const say = (text) => ($("status").textContent = text);
export const clicked = (id) => new Promise((done) => ($(id).onclick = done));
export const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
export const fullScreen = () => document.documentElement.requestFullscreen?.().catch(() => {});

addEventListener("unhandledrejection", (event) => say(event.reason?.message ?? event.reason));
addEventListener("error", (event) => say(event.message));

// The key comes after the # of the owner's link, which a browser never sends, or is typed.
export function ownerKey() {
  const given = decodeURIComponent(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
  const key = given || sessionStorage.getItem("key") || prompt("The owner's key") || "none";
  sessionStorage.setItem("key", key);
  return key;
}

// A map of bytes as a canvas in the heat map's colours, to be stretched over its picture.
const STOPS = [[0, 20, 10, 60, 76], [40, 90, 20, 130, 107], [110, 210, 50, 80, 140], [190, 250, 150, 20, 153], [255, 255, 245, 130, 158]];
const COLOURS = Array.from({ length: 256 }, (_, level) => {
  const next = Math.max(1, STOPS.findIndex((stop) => stop[0] >= level));
  const [low, high] = [STOPS[next - 1], STOPS[next]], share = (level - low[0]) / (high[0] - low[0]);
  return low.slice(1).map((part, i) => part + share * (high[i + 1] - part));
});

export function drawHeat(canvas, cells, width, height) {
  const image = new ImageData(width, height);
  cells.forEach((level, i) => image.data.set(COLOURS[level], 4 * i));
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
