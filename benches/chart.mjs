// Draws docs/performance.svg from the first table of docs/performance.md: `node benches/chart.mjs`.
// Each row whose target is a ratio, such as "20x", becomes a bar.

import { readFileSync, writeFileSync } from "node:fs";

const page = new URL("../docs/performance.md", import.meta.url);
const picture = new URL("../docs/performance.svg", import.meta.url);
const [LEFT, WIDTH, TOP, ROW] = [300, 400, 62, 26];
const [MET, MISSED, INK] = ["#2a7f62", "#c26a1b", "#24292f"];

const table = readFileSync(page, "utf8").match(/(^\|.*\n)+/m)[0].trim().split("\n");
const [head, , ...body] = table.map((line) => line.split("|").slice(1, -1).map((cell) => cell.replace(/[*`]/g, "").trim()));
const cell = (row, name) => row[head.indexOf(name)];
const ratio = (text) => Number(/^([\d.]+)x$/.exec(text)?.[1]);

let subject;
const bars = body.flatMap((row) => {
  subject = cell(row, "Subject") || subject;
  const [value, target] = [ratio(cell(row, "Against the best")), ratio(cell(row, "Target"))];
  return value && target ? [{ label: `${subject}: ${cell(row, "Figure")}`, value, target }] : [];
});
if (bars.length === 0) throw new Error(`the first table of ${page.pathname} has no row with a ratio and a target`);

const longest = Math.max(...bars.flatMap(({ value, target }) => [value, target]));
const x = (times) => Math.round(LEFT + (WIDTH * times) / longest);
const text = (left, top, words, more = "") =>
  `<text x="${left}" y="${top}"${more}>${words.replace(/[&<]/g, (sign) => `&#${sign.charCodeAt(0)};`)}</text>`;
const draw = ({ label, value, target }, index) => {
  const top = TOP + index * ROW;
  return [
    text(LEFT - 10, top + 13, label, ' text-anchor="end"'),
    `<rect x="${LEFT}" y="${top}" width="${x(value) - LEFT}" height="16" fill="${value >= target ? MET : MISSED}"/>`,
    `<path d="M${x(target)} ${top - 3}v22" stroke="${INK}" stroke-width="2"/>`,
    text(x(Math.max(value, target)) + 8, top + 13, `${value}x`),
  ].join("");
};

const title = "How many times better tidecode is than the best other agent";
const size = `width="${LEFT + WIDTH + 60}" height="${TOP + bars.length * ROW + 8}"`;
const lines = [
  `<svg xmlns="http://www.w3.org/2000/svg" ${size} role="img" font-family="sans-serif" font-size="12" fill="${INK}">`,
  `<title>${title}</title><rect ${size} fill="#fff"/>`,
  text(16, 24, title, ' font-size="15" font-weight="bold"'),
  text(16, 43, "The upright line is the target. An orange bar falls short of it."),
  ...bars.map(draw),
  "</svg>\n",
];
writeFileSync(picture, lines.join("\n"));
