// Numbers and times for people to read.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => whole.format(number);
export const amount = (number) => short.format(Math.round(number * 100) / 100);
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const UNITS = [["d", 86400e3], ["h", 3600e3], ["min", 60e3], ["s", 1e3], ["ms", 0]];
const unitOf = (ms) => UNITS.find(([, size]) => ms >= size);

export function duration(ms) {
  const [name, size] = unitOf(ms);
  return `${amount(ms / (size || 1))} ${name}`;
}

export function ago(ms) {
  const [name, size] = unitOf(Math.max(ms, 0));
  return size ? `${Math.floor(ms / size)} ${name} ago` : "just now";
}

export const timeOfDay = (ms) => new Date(ms).toLocaleTimeString("en-GB");
export const shortDigest = (digest) => digest.replace("sha256:", "").slice(0, 8);

// TENANT:NAME as its two parts. A tenant has no colon.
export const splitKey = (key) => [key.slice(0, key.indexOf(":")), key.slice(key.indexOf(":") + 1)];
