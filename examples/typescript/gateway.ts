// A small client of boxfleet's gateway, on `fetch`. /v1/openapi.json has every field.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const MAX_ATTEMPTS = 10;
const MAX_PAUSE_MS = 5000;

export type Job = { type: string } & Record<string, unknown>;

export interface Result {
  kind: "result";
  status: string;
  ok: boolean;
  error?: { code: string; message: string };
  replayed?: boolean;
  exit_code?: number;
  stdout?: string;
  stderr?: string;
}

export interface Output {
  kind: "output";
  channel: "stdout" | "stderr";
  data: string;
}

/** A reply with a status of 300 or more. */
class Refusal extends Error {
  readonly isTransient: boolean;
  readonly retryAfterMs: number;

  constructor(response: Response, body: string) {
    super(`the gateway answered ${String(response.status)}: ${body}`);
    this.isTransient = [429, 502, 503, 504].includes(response.status);
    this.retryAfterMs = 1000 * Number(response.headers.get("Retry-After")) || 0;
  }
}

export class Gateway {
  readonly #url: string;
  readonly #key: string;

  constructor(url: string, key: string) {
    this.#url = url.replace(/\/$/, "");
    this.#key = key;
  }

  /** Runs a job, and throws unless it is `ok`. `R` has the result's fields for the job's type. */
  async run<R = object>(job: Job, onOutput?: (output: Output) => void): Promise<Result & R> {
    // Each attempt has the same id, so the job runs once.
    const body = JSON.stringify({ id: randomUUID(), stream: onOutput && true, ...job });
    const headers = { "Content-Type": "application/json", Accept: "text/event-stream" };
    const shown = { stdout: "", stderr: "" };
    const request = { method: "POST", headers, body };
    const result = await this.#send("/v1/jobs?stream=0", request, async (response) => {
      for await (const record of records(response)) {
        if (record.kind === "result") return record;
        shown[record.channel] += record.data;
        onOutput?.(record);
      }
      throw new Error("the stream ended before the result");
    });
    // A job that was sent again gets no more output events. Its result has the rest.
    for (const channel of ["stdout", "stderr"] as const) {
      const whole = result.replayed ? result[channel] : undefined;
      if (whole?.startsWith(shown[channel])) {
        onOutput?.({ kind: "output", channel, data: whole.slice(shown[channel].length) });
      }
    }
    if (!result.ok) {
      const cause = result.error?.message ?? `exit code ${String(result.exit_code)}`;
      throw new Error(`the ${job.type} job is ${result.status}: ${cause}`);
    }
    return result as Result & R;
  }

  /** Stores a blob, and returns its id. */
  async upload(body: Blob): Promise<string> {
    return this.#send("/v1/blobs", { method: "POST", body }, async (response) => {
      return ((await response.json()) as { blob: string }).blob;
    });
  }

  /** After a failure, `save` is called again with the bytes from the start. */
  async download(
    blob: string,
    save: (bytes: ReadableStream<Uint8Array>) => Promise<void>,
  ): Promise<void> {
    await this.#send(`/v1/blobs/${blob}`, {}, (response) => save(bodyOf(response)));
  }

  /** Repeats the request if it is refused for now, or the connection drops before `read` ends. */
  async #send<T>(
    path: string,
    request: RequestInit,
    read: (response: Response) => Promise<T>,
  ): Promise<T> {
    const headers = new Headers(request.headers);
    headers.set("Authorization", `Bearer ${this.#key}`);
    for (let attempt = 1; ; attempt++) {
      try {
        const response = await fetch(this.#url + path, { ...request, headers, redirect: "manual" });
        if (!response.ok) throw new Refusal(response, await response.text());
        return await read(response);
      } catch (error) {
        const refusal = error instanceof Refusal ? error : undefined;
        if (attempt === MAX_ATTEMPTS || refusal?.isTransient === false) throw error;
        const backoffMs = Math.min(50 * 2 ** attempt, MAX_PAUSE_MS);
        await sleep(Math.max(backoffMs, refusal?.retryAfterMs ?? 0));
      }
    }
  }
}

function bodyOf(response: Response): ReadableStream<Uint8Array> {
  if (!response.body) throw new Error("the reply has no body");
  return response.body;
}

/** The records of an event stream. Each is on one `data:` line. */
async function* records(response: Response): AsyncGenerator<Output | Result> {
  const decoder = new TextDecoder();
  let partial = "";
  for await (const bytes of bodyOf(response)) {
    const lines = (partial + decoder.decode(bytes, { stream: true })).split("\n");
    partial = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice(5)) as Output | Result;
    }
  }
}
