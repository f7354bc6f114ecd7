// Preloaded into Node, which ignores the proxy variables. It sends each TCP connection through the
// sandbox's proxy, and so covers fetch, http, https and every client that is built on net.
//
// TLS starts as soon as a socket connects, which leaves no moment for the proxy's handshake. So the
// tunnel is opened first, and the socket then connects to a listener that relays to it.
"use strict";

const net = require("net");

const LOOPBACK = "127.0.0.1";
const proxy = /^http:\/\/127\.0\.0\.1:(\d+)\/?$/.exec(process.env.https_proxy || "");
const directHosts = (process.env.no_proxy || "").split(",").map((host) => host.trim());
const connect = net.Socket.prototype.connect;

function isDirect(host) {
  return (
    ["localhost", "sandbox", LOOPBACK, "::1", "0.0.0.0", "::"].includes(host) ||
    directHosts.some((rule) => rule === "*" || rule === host || host.endsWith(rule.replace(/^\.?/, ".")))
  );
}

// The forms of connect() are (options), (port, host) and (path), each with an optional listener.
// Node's own callers pass them as one array.
function parseArguments(given) {
  const args = Array.isArray(given[0]) ? given[0] : given;
  const listener = args.find((arg) => typeof arg === "function");
  if (typeof args[0] === "object" && args[0] !== null) return { options: args[0], listener };
  return { options: { port: args[0], host: typeof args[1] === "string" ? args[1] : "" }, listener };
}

function openTunnel(host, port, onOpen, onError) {
  const target = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const tunnel = new net.Socket({ allowHalfOpen: true });
  const refuse = (why) =>
    onError(Object.assign(new Error(`connect ${target}: ${why}`), { code: "ECONNREFUSED" }));
  const onEnd = () => refuse("the proxy closed the connection");
  let reply = Buffer.alloc(0);
  const onData = (data) => {
    reply = Buffer.concat([reply, data]);
    const end = reply.indexOf("\r\n\r\n");
    if (end < 0) return;
    tunnel.pause().off("data", onData).off("end", onEnd);
    const [, status, reason] = /^\S+ (\d+) ?(.*)/.exec(reply.toString("utf8", 0, end)) || [];
    if (status !== "200") return refuse(reason);
    tunnel.unshift(reply.subarray(end + 4));
    onOpen();
  };
  tunnel.on("data", onData).on("end", onEnd).on("error", onError);
  connect.call(tunnel, { host: LOOPBACK, port: Number(proxy[1]), noDelay: true });
  tunnel.write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`);
  return tunnel;
}

// Only the program's own socket keeps the process alive, as it would without a proxy.
function relayOnce(tunnel, onListening, onError) {
  const server = net.createServer({ allowHalfOpen: true, noDelay: true }, (near) => {
    server.close();
    near.on("error", () => tunnel.destroy());
    tunnel.on("error", () => near.destroy());
    near.unref().pipe(tunnel.unref()).pipe(near);
  });
  tunnel.once("close", () => server.close());
  server.on("error", onError);
  server.listen({ host: LOOPBACK, port: 0, exclusive: true }, () => onListening(server.address().port));
}

function connectThroughProxy(...args) {
  const { options, listener } = parseArguments(args);
  const host = String(options.host || "localhost");
  if (options.path || !(options.port > 0) || isDirect(host)) return connect.apply(this, args);

  if (listener) this.once("connect", listener);
  this.connecting = true; // so that writes wait
  const fail = (error) => this.connecting && this.destroy(error);
  const abandon = () => tunnel.destroy();
  const onListening = (port) => {
    if (this.destroyed) return abandon();
    connect.call(this, { ...options, host: LOOPBACK, port, family: 4, localAddress: undefined });
  };
  const tunnel = openTunnel(host, options.port, () => relayOnce(tunnel, onListening, fail), fail);
  return this.once("close", abandon).once("connect", () => this.off("close", abandon));
}

if (proxy) net.Socket.prototype.connect = connectThroughProxy;
