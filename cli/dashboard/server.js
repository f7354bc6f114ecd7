// Asking the dashboard's server.

const TIMEOUT_MS = 5000;

class Trouble extends Error {
  constructor(headline, message) {
    super(message);
    this.headline = headline;
  }
}

// Whatever goes wrong is thrown with a `headline`.
export async function ask(view, parameters) {
  let response, body;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(`api/${view}?${new URLSearchParams(parameters)}`, { signal });
    body = await response.json();
  } catch (error) {
    throw error.name === "TimeoutError"
      ? new Trouble("Redis does not answer", `Nothing came for ${TIMEOUT_MS / 1000} seconds.`)
      : new Trouble("The dashboard's server is out of reach", "Is `boxfleet dashboard` running?");
  }
  if (!response.ok) throw new Trouble("Redis cannot be read", body.error);
  return body;
}
