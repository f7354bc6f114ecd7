// Every public method of npm's e2b and @e2b/code-interpreter. The last test finds those that are
// left out.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { members, recorded, require, used } from "./recorder.mjs";

const e2b = require("e2b");
const [Sandbox, Template, Volume, Secret] = [e2b.Sandbox, e2b.TemplateBase, e2b.Volume, e2b.Secret].map(recorded);
const Interpreter = recorded(require("@e2b/code-interpreter").Sandbox);
const URL = process.env.E2B_API_URL;
const PATIENCE_MS = process.env.TOUR_PATIENCE * 1000;
const { deepEqual, equal, ok, rejects } = assert;

// These hold settings or replies, prepare for calls that are refused, or need what those would give.
const LEFT_OUT = [
  /^Volume\./,
  /^(Volume)?ConnectionConfig\W/,
  /^(\w+Error|LogEntry|ReadyCmd|Result|Execution|OutputMessage)\./,
  /^TemplateBase(\.|::to)/,
  /^Secret::(fill|iamToken)$/,
];

let box;
before(async () => {
  box = await Sandbox.create({ metadata: { tour: "a b&c" }, envs: { KEPT: "1" }, timeoutMs: 3e6 });
});
after(() => box.kill());

async function eventually(probe) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    const value = await probe();
    if (value) return value;
    ok(Date.now() < deadline);
    await sleep(50);
  }
}

const bytes = (value) => new TextEncoder().encode(value);
const refused = (promise) => rejects(promise, /not supported/);

test("a sandbox is described and listed", async () => {
  const id = box.sandboxId;
  const info = await box.getInfo();
  deepEqual([info.sandboxId, info.metadata, info.state], [id, { tour: "a b&c" }, "running"]);
  ok(await box.isRunning());
  await box.setTimeout(6e6);
  ok((await Sandbox.getInfo(id)).endAt - info.endAt > 2.9e6);
  await Sandbox.setTimeout(id, 9e6);
  ok((await Sandbox.getFullInfo(id)).endAt - info.endAt > 5.9e6);
  equal((await (await Sandbox.connect(id)).commands.run("echo $KEPT")).stdout, "1\n");
  const pages = Sandbox.list({ query: { metadata: { tour: "a b&c" } } });
  deepEqual((await pages.nextItems()).map((each) => each.sandboxId), [id]);
  ok(!pages.hasNext && !pages.nextToken);
  const sample = await eventually(async () => (await box.getMetrics()).at(-1));
  ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal);
  equal((await Sandbox.getMetrics(id))[0].cpuCount, info.cpuCount);
  await box.updateNetwork({ allowInternetAccess: false });
  await Sandbox.updateNetwork(id, { allowInternetAccess: false });
  equal((await box.commands.run("echo on")).stdout, "on\n");
});

test("commands", async () => {
  const { commands } = box;
  let seen = "";
  const options = { envs: { A: "é" }, cwd: "/tmp", onStdout: (data) => void (seen += data) };
  const done = await commands.run("echo $A $PWD $(id -un); echo no >&2", options);
  deepEqual([done.stdout, seen, done.stderr, done.exitCode], ["é /tmp user\n", done.stdout, "no\n", 0]);
  equal((await commands.run("id -un", { user: "root" })).stdout, "root\n");
  await rejects(commands.run("exit 3"), { name: "CommandExitError", exitCode: 3 });
  await rejects(commands.run("sleep 1000", { timeoutMs: 1000 }), e2b.TimeoutError);

  const cat = await commands.run("cat", { background: true, stdin: true });
  await cat.sendStdin("a");
  await commands.sendStdin(cat.pid, "b");
  ok(commands.supportsStdinClose);
  await cat.closeStdin();
  await cat.wait();
  deepEqual([cat.stdout, cat.stderr, cat.exitCode, Boolean(cat.error)], ["ab", "", 0, false]);

  const first = await commands.run("tac", { background: true, stdin: true });
  await first.disconnect();
  ok((await commands.list()).some((each) => each.pid === first.pid));
  const again = await commands.connect(first.pid);
  const input = commands.streamInput(first.pid);
  await input.send("1\n");
  await input.send("2\n");
  await input.close();
  await commands.closeStdin(first.pid);
  equal((await again.wait()).stdout, "2\n1\n");

  for (const kill of [(each) => each.kill(), (each) => commands.kill(each.pid)]) {
    const sleeper = await commands.run("sleep 1000", { background: true });
    ok(await kill(sleeper));
    await rejects(sleeper.wait(), e2b.CommandExitError);
    equal(await commands.kill(sleeper.pid), false);
  }
});

test("terminals", async () => {
  const { pty } = box;
  let screen = "";
  const onData = (data) => void (screen += Buffer.from(data));
  const first = await pty.create({ rows: 24, cols: 80, onData });
  await first.disconnect();
  const again = await pty.connect(first.pid, { onData });
  await pty.resize(first.pid, { rows: 30, cols: 100 });
  const input = pty.streamInput(first.pid);
  await input.send(bytes("stty size\n"));
  await input.close();
  await pty.sendInput(first.pid, bytes("exit\n"));
  equal((await again.wait()).exitCode, 0);
  assert.match(screen, /30 100/);
  const other = await pty.create({ rows: 24, cols: 80, onData });
  ok(await pty.kill(other.pid));
  await rejects(other.wait(), e2b.CommandExitError);
});

test("files", async () => {
  const { files } = box;
  equal((await files.write("d/a.txt", "é", { metadata: { k: "v" } })).path, "/home/user/d/a.txt");
  equal(await files.read("~/d/a.txt", { gzip: true }), "é");
  equal(await (await files.read("d/a.txt", { format: "blob" })).text(), "é");
  equal(await text(await files.read("d/a.txt", { format: "stream" })), "é");
  const data = randomBytes(300_000);
  await files.write("d/big", new Blob([data]).stream(), { useOctetStream: true, gzip: true });
  ok(data.equals(await files.read("d/big", { format: "bytes" })));
  const both = await files.writeFiles(["x", "y"].map((name) => ({ path: `d/e/${name}`, data: name })));
  deepEqual(both.map((each) => each.name), ["x", "y"]);
  const info = await files.getInfo("d/a.txt");
  deepEqual([info.size, info.mode, info.owner, info.metadata], [2, 0o644, "user", { k: "v" }]);
  deepEqual([await files.makeDir("d/f"), await files.makeDir("d/f")], [true, false]);
  equal((await files.rename("d/e/y", "d/f/z")).path, "/home/user/d/f/z");
  const names = (await files.list("d", { depth: 2 })).map((each) => each.name);
  deepEqual(names.sort(), ["a.txt", "big", "e", "f", "x", "z"]);
  await files.remove("d/e");
  deepEqual([await files.exists("d/f/z"), await files.exists("d/e")], [true, false]);
  await rejects(files.read("d/e/x"), e2b.NotFoundError);

  const events = [];
  const watch = await files.watchDir("d/f", (event) => void events.push(event));
  await files.write("d/f/new", "1");
  await eventually(() => events.some((each) => each.name === "new" && each.type === "write"));
  await watch.stop();
});

test("signed URLs and hosts", async () => {
  const upload = await box.uploadUrl("www/page", { useSignatureExpiration: 1000 });
  const download = await box.downloadUrl("www/page");
  ok(upload.startsWith(URL) && download.startsWith(URL));
  const body = new FormData();
  body.append("file", new Blob(["up"]));
  equal((await fetch(upload, { method: "POST", body })).status, 200);
  equal(await (await fetch(download)).text(), "up");

  const server = await box.commands.run("python3 -m http.server -b 127.0.0.1 -d www 8000", { background: true });
  await box.commands.run("until curl -s 127.0.0.1:8000; do sleep 0.1; done");
  const [reply] = await once(http.get(`${URL}/page`, { headers: { host: box.getHost(8000) } }), "response");
  equal(await text(reply), "up");
  await server.kill();
});

test("git", async () => {
  const { git, files } = box;
  await git.configureUser("A", "a@example.invalid");
  await git.dangerouslyAuthenticate({ username: "name", password: "secret", host: "example.invalid" });
  assert.match(await files.read(".git-credentials"), /name:secret@example.invalid/);
  await git.setConfig("pull.ff", "only");
  equal(await git.getConfig("pull.ff"), "only");
  await git.init("/tmp/origin", { bare: true, initialBranch: "main" });
  await git.init("/tmp/one", { initialBranch: "main" });
  await git.remoteAdd("/tmp/one", "origin", "/tmp/origin");
  equal(await git.remoteGet("/tmp/one", "origin"), "/tmp/origin");
  async function publish(content) {
    await files.write("/tmp/one/f", content);
    await git.add("/tmp/one");
    await git.commit("/tmp/one", content);
    await git.push("/tmp/one", { remote: "origin", branch: "main" });
  }
  await publish("1");
  await git.clone("/tmp/origin", { path: "/tmp/two" });
  await publish("2");
  await git.pull("/tmp/two");
  await files.write("/tmp/two/f", "changed");
  equal((await git.status("/tmp/two")).isClean, false);
  await git.restore("/tmp/two", { paths: ["f"] });
  equal(await files.read("/tmp/two/f"), "2");
  await git.createBranch("/tmp/two", "side");
  await git.reset("/tmp/two", { mode: "hard", target: "HEAD~" });
  equal(await files.read("/tmp/two/f"), "1");
  await git.checkoutBranch("/tmp/two", "main");
  await git.deleteBranch("/tmp/two", "side");
  deepEqual((await git.branches("/tmp/two")).branches, ["main"]);
});

test("pauses, snapshots and forks", async () => {
  const id = box.sandboxId;
  await box.files.write("kept", "1");
  for (const name of ["pause", "betaPause"]) {
    deepEqual([await box[name](), await Sandbox[name](id)], [true, false]);
    deepEqual([(await box.getInfo()).state, await box.isRunning()], ["paused", false]);
    equal(await (await box.connect()).files.read("kept"), "1");
  }
  const snapshots = [await box.createSnapshot(), await Sandbox.createSnapshot(id)].map((each) => each.snapshotId);
  for (const pages of [box.listSnapshots(), Sandbox.listSnapshots()])
    deepEqual((await pages.nextItems()).map((each) => each.snapshotId).sort(), snapshots.toSorted());
  for (const copy of [await Sandbox.create(snapshots[0]), ...(await box.fork()), ...(await Sandbox.fork(id))]) {
    equal(await copy.files.read("kept"), "1");
    deepEqual([await copy.kill(), await copy.isRunning(), await Sandbox.kill(copy.sandboxId)], [true, false, false]);
  }
  deepEqual([await Sandbox.deleteSnapshot(snapshots[0]), await Sandbox.deleteSnapshot(snapshots[0])], [true, false]);
});

test("cells and contexts", async () => {
  const cells = await Interpreter.connect(box.sandboxId);
  const lines = [];
  const first = await cells.runCode("x = 6\nprint('é')\n{'a': x}", { onStdout: (each) => lines.push(each.line) });
  deepEqual([lines, first.text, first.results[0].json, first.executionCount], [["é\n"], "{'a': 6}", { a: 6 }, 1]);
  await rejects(cells.runCode("import time\ntime.sleep(1000)", { timeoutMs: 1000 }), e2b.TimeoutError);
  equal((await cells.runCode("import os\nos.environ['A'] * x", { envs: { A: "a" } })).text, "aaaaaa");
  deepEqual((await cells.runCode("pwd", { language: "bash" })).logs.stdout, ["/home/user\n"]);
  await refused(cells.runCode("1", { language: "r" }));

  const context = await cells.createCodeContext({ cwd: "/tmp" });
  deepEqual((await cells.listCodeContexts()).at(-1), context);
  equal((await cells.runCode("import os\ny = 1\nos.getcwd()", { context })).text, "/tmp");
  await cells.restartCodeContext(context);
  equal((await cells.runCode("y", { context })).error.name, "NameError");
  await cells.removeCodeContext(context);
  await rejects(cells.runCode("1", { context }), e2b.NotFoundError);
});

test("what is not supported says so", async () => {
  const template = e2b.Template().fromBaseImage();
  for (const name of ["build", "buildInBackground"]) await refused(Template[name](template, "name"));
  await refused(Template.getBuildStatus({ templateId: "t", buildId: "b" }));
  for (const name of ["assignTags", "removeTags"]) await refused(Template[name]("name", "tag"));
  await refused(Template.getTags("name"));
  deepEqual([await Template.exists("base"), await Template.aliasExists("unknown")], [true, false]);

  for (const name of ["create", "connect", "destroy", "getInfo"]) await refused(Volume[name]("name"));
  await refused(Volume.list());

  for (const name of ["create", "update"]) await refused(Secret[name]("name", "value"));
  for (const name of ["getInfo", "exists", "destroy"]) await refused(Secret[name]("name"));
  await refused(Secret.list().nextItems());

  await refused(Sandbox.create({ mcp: { duckduckgo: {} } }));
  equal(box.getMcpUrl(), `https://${box.getHost(50005)}/mcp`);
  await rejects(box.getMcpToken(), e2b.NotFoundError);
});

test("no public method is left out", () => {
  for (const member of ["Sandbox::create", "Commands.run", "Sandbox.runCode"]) ok(members.has(member));
  const left = [...members].filter((each) => !used.has(each) && !LEFT_OUT.some((pattern) => pattern.test(each)));
  deepEqual(left, []);
});
