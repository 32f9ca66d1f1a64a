import { $, clicked, fullScreen, say, sleep } from "./page.js";
import { Player, eachFrame } from "./player.js";
import { teach } from "./tutorial.js";

const ID_PARAMETERS = ["participant", "PROLIFIC_PID", "workerId"];

function show(page) {
  for (const id of ["consent", "tutorial", "watching", "end"]) $(id).hidden = id !== page;
}

function end(title, text) {
  if (document.fullscreenElement) document.exitFullscreen();
  $("end-title").textContent = title;
  $("end-text").textContent = text;
  show("end");
}

// Every request may be repeated, so this tries until the server has answered.
async function ask(method, path, body) {
  for (let wait = 500; ; wait = Math.min(2 * wait, 8000)) {
    let refusal;
    try {
      const response = await fetch(path, { method, body: JSON.stringify(body), signal: AbortSignal.timeout(60000) });
      if (response.ok) return await response.json().finally(() => say(""));
      if (response.status < 500) refusal = await response.text();
    } catch {
      // The network or the server is down.
    }
    if (refusal) throw new Error(refusal);
    say("The server does not answer. Keep this page open: it will try again.");
    await sleep(wait);
  }
}

async function consent(text) {
  const query = new URLSearchParams(location.search);
  const given = ID_PARAMETERS.map((name) => query.get(name)?.trim()).find(Boolean);
  $("consent-text").textContent = text;
  $("ask").hidden = Boolean(given);
  show("consent");
  while ((await Promise.race([clicked("agree"), clicked("decline")])).target.id === "agree") {
    const participant = given ?? $("participant").value.trim();
    say(participant ? "" : "Please enter your participant id.");
    if (participant) return participant;
  }
  return null;
}

const player = new Player($("picture")), video = player.source;
let shown = new Map(); // From a frame's time to the cursor when it came on screen.

function pause() {
  if (video.paused) return;
  video.pause();
  $("cover").hidden = false;
}

async function watch(id, label) {
  player.cover();
  shown = new Map();
  video.src = `videos/${id}`;
  $("count").textContent = label;
  $("cover").hidden = false;
  show("watching");
  await new Promise((done) => {
    video.onended = done;
    video.onerror = async () => {
      const at = video.currentTime;
      say("The video does not load. Keep this page open: it will try again.");
      $("cover").hidden = false;
      await sleep(3000);
      video.load();
      video.currentTime = at;
    };
    video.onloadeddata = () => say("");
  });
  const trace = [...shown].filter(([, at]) => at).map(([time, at]) => [time, ...at]);
  return { trace, shown: shown.size, width: screen.width };
}

async function run() {
  const about = await ask("GET", "about");
  const participant = await consent(about.consent);
  if (!participant) return end("Nothing was stored", "You may close this page.");
  if (!video.requestVideoFrameCallback) return end("This browser is too old", "Please open the link in a current one.");
  show("tutorial");
  const fps = await teach(`You will watch ${about.videos} silent video${about.videos > 1 ? "s" : ""} in full screen. Escape pauses.`);
  const { failed } = await ask("POST", "join", { participant, consent: true, width: screen.width, fps });
  if (failed) return end("This computer cannot take part", `Sorry: ${failed}. Please use another, or return the task.`);

  eachFrame(video, (time) => {
    player.update();
    // The first frame comes while the video still waits behind its button.
    if (!shown.has(time)) shown.set(time, video.paused && !video.ended ? null : player.cursor());
  });
  $("play").onclick = async () => {
    await fullScreen();
    $("cover").hidden = true;
    await video.play();
  };
  document.addEventListener("fullscreenchange", () => document.fullscreenElement || pause());
  document.addEventListener("visibilitychange", pause);
  addEventListener("keydown", (event) => event.key === "Escape" && pause());

  let next;
  while ((next = await ask("POST", "next", { participant })).view) {
    await ask("PUT", `views/${next.view}`, await watch(next.video, `Video ${next.watched + 1} of ${about.videos}`));
  }
  $("code").textContent = next.code;
  if (next.link) Object.assign($("return"), { href: next.link, hidden: false });
  end("Thank you", "All your answers are saved. Your completion code is:");
}

run();
