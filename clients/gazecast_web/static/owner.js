import { $, drawHeat, ownerKey, say } from "./page.js";
import { eachFrame } from "./player.js";

const headers = { Authorization: `Bearer ${ownerKey()}` };
const video = $("video"), heat = document.createElement("canvas");
let maps = null, listed = "";

async function ask(path, method = "GET") {
  const response = await fetch(path, { method, headers });
  if (response.status === 401) sessionStorage.removeItem("key");
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function addRow(table, cells, actions) {
  const row = table.insertRow();
  for (const text of cells) row.insertCell().textContent = text;
  const buttons = Object.entries(actions).map(([textContent, onclick]) =>
    Object.assign(document.createElement("button"), { textContent, onclick, className: "quiet" }));
  row.insertCell().append(...buttons);
}

async function review(item) {
  say(`Predicting ${item.name}…`);
  const bytes = new Uint8Array(await (await ask(`maps/${item.id}`)).arrayBuffer());
  const start = bytes.indexOf(10) + 1;
  maps = { ...JSON.parse(new TextDecoder().decode(bytes.subarray(0, start))), cells: bytes.subarray(start) };
  $("review-name").textContent = item.name;
  $("review").hidden = false;
  $("review").scrollIntoView({ block: "nearest" });
  video.src = `videos/${item.id}`;
  say("");
  await video.play();
}

eachFrame(video, (time) => {
  const { width, height, times, cells } = maps, size = width * height;
  const frame = Math.max(0, times.findLastIndex((each) => each <= time + 0.001));
  document.querySelectorAll(".panes canvas").forEach((pane, kind) => {
    const context = Object.assign(pane, { width: 8 * width, height: 8 * height }).getContext("2d");
    const start = (kind * times.length + frame) * size;
    for (const layer of [video, drawHeat(heat, cells.subarray(start, start + size), width, height)]) {
      context.drawImage(layer, 0, 0, pane.width, pane.height);
    }
  });
});

async function download(item) {
  const href = URL.createObjectURL(await (await ask(`cursors/${item.id}`)).blob());
  Object.assign(document.createElement("a"), { href, download: item.csv }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

async function remove(id) {
  if (!confirm(`Delete all data of ${id}? This cannot be undone.`)) return;
  await ask(`participant?${new URLSearchParams({ id })}`, "DELETE");
  await refresh();
}

async function refresh() {
  const text = await (await ask("progress")).text();
  if (text === listed) return;
  const { videos, participants } = JSON.parse((listed = text));
  const views = videos.map((item) => item.views), failed = participants.filter(([, why]) => why).length;
  $("summary").textContent = `Participants: ${participants.length}, of whom ${failed} left out. ` +
    `Good views: ${views.reduce((a, b) => a + b)}, and ${Math.min(...views)} of the least-watched video.`;
  for (const id of ["videos", "participants"]) $(id).replaceChildren();
  for (const item of videos) {
    addRow($("videos"), [item.name, item.duration_s.toFixed(1), item.views], { Maps: () => review(item), CSV: () => download(item) });
  }
  for (const [id, why, watched] of participants) {
    addRow($("participants"), [id, watched, why ? `left out: ${why}` : "passed"], { Delete: () => remove(id) });
  }
}

await refresh();
setInterval(refresh, 5000);
