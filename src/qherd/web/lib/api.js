// Calls to the server. Addresses are relative, so the page works under a proxy's prefix.

import { queryString } from "./route.js";
import { setToken, token } from "./session.js";

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Asking again would get the same answer. */
  get isRefusal() {
    return this.status >= 400 && this.status < 500;
  }
}

export const segment = encodeURIComponent;

export async function call(method, path, { params, body, signal, bearer = token.get() } = {}) {
  const headers = { Authorization: `Bearer ${bearer}` };
  if (body) headers["Content-Type"] = "application/json";
  const options = { method, headers, signal, cache: "no-store", body: body && JSON.stringify(body) };
  const response = await fetch(`api/v1/${path}${queryString(params)}`, options).catch(noAnswer);
  if (response.ok) return response;
  if (response.status === 401 && bearer === token.get()) setToken(null);
  const answer = await response.json().catch(() => ({}));
  throw new ApiError(answer.detail ?? `the server answered ${response.status}`, response.status);
}

export const json = (response) => response.json().catch(noAnswer);
export const get = (path, params) => call("GET", path, { params }).then(json);
export const post = (path, body, params) => call("POST", path, { body, params }).then(json);

function noAnswer() {
  throw new ApiError("the server did not answer", 0);
}
