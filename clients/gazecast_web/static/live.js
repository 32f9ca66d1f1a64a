import { $, clicked, drawHeat, fullScreen, ownerKey, say, sleep } from "./page.js";
import { Player, eachFrame } from "./player.js";

const BEHIND_S = 0.12; // How far the player keeps behind the newest frame.
const [video, layer] = $("picture").children;
const key = location.pathname.endsWith("/owner") ? ownerKey() : "";
let socket = null, maps = [];

// Resolves to a call that takes the next piece of fragmented MP4.
async function openVideo() {
  const media = new MediaSource(), pieces = [];
  URL.revokeObjectURL(video.src);
  video.src = URL.createObjectURL(media);
  await new Promise((done) => (media.onsourceopen = done));
  const buffer = media.addSourceBuffer('video/mp4; codecs="avc1.640028"');
  function feed() {
    if (buffer.updating || media.readyState !== "open") return;
    const ranges = buffer.buffered, last = ranges.length - 1;
    if (last >= 0 && !video.seeking) {
      const lag = ranges.end(last) - video.currentTime;
      if (lag > 1.5 || video.currentTime < ranges.start(last)) {
        video.currentTime = Math.max(ranges.start(last), ranges.end(last) - BEHIND_S);
      }
      video.playbackRate = lag > 2 * BEHIND_S ? 1.2 : 1;
      if (video.paused) video.play().catch(() => {});
      if (video.currentTime - ranges.start(0) > 20) return buffer.remove(0, video.currentTime - 10);
    }
    if (pieces.length) buffer.appendBuffer(pieces.shift());
  }
  buffer.onupdateend = feed;
  return (piece) => feed(pieces.push(piece));
}

// Resolves to the event that closed the socket.
async function listen() {
  const append = await openVideo();
  socket = new WebSocket(new URL("socket", location.href).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => socket.send(key, say(""));
  socket.onmessage = ({ data }) => {
    const view = new DataView(data, 1);
    if (new Uint8Array(data)[0] === "V".charCodeAt(0)) return append(view);
    const [width, height] = [view.getUint16(8, true), view.getUint16(10, true)];
    const map = { time: view.getFloat64(0, true), width, height, viewers: view.getUint32(12, true) };
    maps = [...maps.slice(-150), { ...map, cells: new Uint8Array(data, 17) }];
  };
  return new Promise((done) => (socket.onclose = done));
}

if (key) {
  eachFrame(video, (time) => {
    const map = maps.findLast((each) => each.time <= time + 0.001);
    $("picture").style.setProperty("--aspect", video.videoWidth / video.videoHeight);
    if (!map) return;
    drawHeat(layer, map.cells, map.width, map.height);
    Object.assign($("viewers"), { hidden: false, textContent: `Viewers steering: ${map.viewers}` });
  });
} else {
  const player = new Player($("picture"));
  eachFrame(video, (time) => {
    player.update();
    const cursor = player.cursor();
    if (cursor && socket.readyState === WebSocket.OPEN) socket.send(new Float64Array([time, ...cursor]));
  });
  await clicked("play");
  fullScreen();
}
$("cover").hidden = true;

// Codes from 4000 are the server's last word; any other end is the network's.
let closed;
while ((closed = await listen()).code < 4000) {
  say("The connection was lost. Trying again…");
  await sleep(2000);
}
if (closed.code === 4001) sessionStorage.removeItem("key");
say(closed.reason);
