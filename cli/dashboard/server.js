// Requests to the dashboard's API.

const TIMEOUT_MS = 5000;

class FetchError extends Error {
  constructor(headline, message) {
    super(message);
    this.headline = headline;
  }
}

// Every error that this throws has a `headline`.
export async function fetchView(view, parameters) {
  let response, body;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(`api/${view}?${new URLSearchParams(parameters)}`, { signal });
    body = await response.json();
  } catch (error) {
    throw error.name === "TimeoutError"
      ? new FetchError("Redis does not answer", `Nothing came for ${TIMEOUT_MS / 1000} seconds.`)
      : new FetchError("The dashboard's server is out of reach", "Is `boxfleet dashboard` running?");
  }
  if (!response.ok) throw new FetchError("Redis cannot be read", body.error);
  return body;
}
