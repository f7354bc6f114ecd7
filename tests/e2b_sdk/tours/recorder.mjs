// Loads npm's SDKs, and records which members of their classes are used.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const modules = `${process.env.BOXFLEET_TEST_NPM_E2B}/node_modules`;
export const require = createRequire(`${modules}/`);
export const used = new Set();

// Their declarations say which members are public. Each is `Class.member`, or `Class::member`
// if it is static.
export const members = new Set();
for (const name of ["e2b", "@e2b/code-interpreter"]) {
  const text = readFileSync(`${modules}/${name}/dist/index.d.ts`, "utf8");
  for (const [, kind, body] of text.matchAll(/^declare (?:abstract )?class (\w+).*\{\n([^]*?)^\}/gm))
    for (const [, prefix, member] of body.matchAll(/^ {2,4}(static |get |abstract )?(\w+)[(<]/gm))
      if (member !== "constructor") members.add(kind + (prefix === "static " ? "::" : ".") + member);
}
const classes = new Set([...members].map((member) => member.match(/\w+/)[0]));

function note(target, member) {
  const isStatic = typeof target === "function";
  for (let kind = isStatic ? target : target.constructor; kind.name; kind = Object.getPrototypeOf(kind))
    used.add(kind.name.replace(/\$\d+$/, "") + (isStatic ? "::" : ".") + member);
}

export function recorded(value) {
  if (value instanceof Promise) return value.then(recorded);
  if (Array.isArray(value)) return value.map(recorded);
  if (typeof value !== "function" && !classes.has(value?.constructor?.name)) return value;
  return new Proxy(value, {
    construct: (kind, given) => recorded(new kind(...given)),
    get(target, member) {
      const found = target[member];
      if (typeof member === "symbol") return found;
      if (typeof found !== "function") {
        note(target, member);
        return recorded(found);
      }
      return (...given) => {
        note(target, member);
        return recorded(found.apply(target, given));
      };
    },
  });
}
