// Three pages that teach the player on a drawn scene, and time the browser meanwhile.

import { $, clicked, sleep } from "./page.js";
import { Player } from "./player.js";

const TIMED_FRAMES = 20;

function drawScene(context, seconds, lesson) {
  context.fillStyle = "#27476e";
  context.fillRect(0, 0, 960, 540);
  context.font = "28px sans-serif";
  context.textAlign = "center";
  context.textBaseline = "middle";
  const words = [["harbour", 130, 90], ["lantern", 830, 110], ["meadow", 150, 460], ["pebble", 810, 450]];
  const balls = [["follow", "#f2c14e", 1], ["or me", "#f78154", -0.7]].slice(0, lesson);
  context.fillStyle = "white";
  for (const word of words) context.fillText(...word);
  for (const [word, colour, speed] of balls) {
    const x = 480 + 300 * Math.sin(0.6 * speed * seconds), y = 270 + 130 * Math.sin(0.9 * seconds + 2 * speed);
    context.fillStyle = colour;
    context.beginPath();
    context.arc(x, y, 56, 0, 2 * Math.PI);
    context.fill();
    context.fillStyle = "black";
    context.fillText(word, x, y);
  }
}

// Resolves to the frames a second that the browser reached.
export async function teach(closingWords) {
  const lessons = [
    ["Your mouse is your eye", "The picture is sharp only around your cursor. Move it to read the four words."],
    ["Follow what moves", "Keep the cursor on whatever you want to see, as your eyes would follow it."],
    ["Look where you like", `There is no right place to look. ${closingWords}`],
  ];
  const player = new Player($("scene")), gaps = [];
  let lesson = 0, last = null;
  requestAnimationFrame(function draw(now) {
    if (lesson === lessons.length && gaps.length >= TIMED_FRAMES) return;
    if (last) gaps.push(now - last);
    last = now;
    drawScene(player.source.getContext("2d"), now / 1000, lesson);
    player.update();
    requestAnimationFrame(draw);
  });
  for (const [title, text] of lessons) {
    $("lesson-title").textContent = `${lesson + 1} of 3: ${title}`;
    $("lesson-text").textContent = text;
    await clicked("next");
    lesson++;
  }
  while (gaps.length < TIMED_FRAMES) await sleep(50);
  // The median, since a tab in the background draws nothing.
  return 1000 / Math.max(1, gaps.sort((a, b) => a - b)[gaps.length >> 1]);
}
