// The turn of ../turn/turn.py with only `fetch`: a skill and an attachment go in, and a chart
// comes out as out/chart.svg.
//
// Set BOXFLEET_URL and BOXFLEET_API_KEY, which `boxfleet dev` writes to .boxfleet/env. Then, with
// Node.js 22.18 or later, from ../turn:
//
//     node --env-file=.boxfleet/env ../typescript/turn.ts

import { randomUUID } from "node:crypto";
import { openAsBlob } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";

import { Gateway } from "./gateway.ts";

const SKILL_FILES = ["SKILL.md", "scripts/chart.py"];

/** A small file comes in the result, and a large one as a blob. */
type CollectedFile = { name: string } & ({ base64: string } | { blob: string });

const { BOXFLEET_URL, BOXFLEET_API_KEY } = process.env;
if (!BOXFLEET_URL || !BOXFLEET_API_KEY) throw new Error("set BOXFLEET_URL and BOXFLEET_API_KEY");
const gateway = new Gateway(BOXFLEET_URL, BOXFLEET_API_KEY);
const session = "chat-42";
const turn = randomUUID();

const contents: Record<string, string> = {};
for (const path of SKILL_FILES) {
  contents[path] = await readFile(join("skills/report", path), "utf8");
}
await gateway.run({ type: "register", source: { contents }, replace: true });
await gateway.run({ type: "activate", session, skill: "report" });

const blob = await gateway.upload(await openAsBlob("sales.csv"));
const { inbox, outbox } = await gateway.run<{ inbox: string; outbox: string }>({
  type: "attachment",
  op: "put",
  session,
  turn,
  files: [{ name: "sales.csv", blob }],
});

const argv = ["python3", "scripts/chart.py", `${inbox}/sales.csv`, outbox];
await gateway.run({ type: "exec", session, skill: "report", argv }, ({ channel, data }) => {
  process[channel].write(data);
});

const { files } = await gateway.run<{ files: CollectedFile[] }>({
  type: "attachment",
  op: "collect",
  session,
  turn,
});
await mkdir("out", { recursive: true });
for (const file of files) {
  const path = join("out", basename(file.name)); // the sandbox chose the name
  if ("blob" in file) await gateway.download(file.blob, (bytes) => writeFile(path, bytes));
  else await writeFile(path, file.base64, "base64");
  console.log("saved", path);
}
