import { call, json } from "../lib/api.js";
import { setToken } from "../lib/session.js";
import { html, useLayoutEffect, useState } from "../lib/ui.js";
import { Fault } from "../parts/bits.js";

export function SignIn() {
  const [error, setError] = useState(null);
  useLayoutEffect(() => void (document.title = "Sign in · qherd"), []);

  // What was pasted may last for years, so only the session that it opens is kept.
  async function onSubmit(event) {
    event.preventDefault();
    const bearer = new FormData(event.target).get("token").replace(/^.*#token=/, "").trim();
    if (!/^[\x21-\x7e]+$/.test(bearer)) return setError(new Error("that is not a token"));
    try {
      setToken((await call("POST", "sessions", { bearer }).then(json)).token);
    } catch (failure) {
      setError(failure.status === 401 ? new Error("this server does not know that token, or it has lapsed") : failure);
    }
  }

  return html`<main class="alone">
    <form class="card sign-in" onSubmit=${onSubmit}>
      <div class="brand"><img src="web/icon.svg" alt="" width="22" height="22" />qherd</div>
      <h1>Sign in</h1>
      <p>Run <code>qherd open</code> in a terminal. It opens a link that signs you in, in this tab too.</p>
      <label class="field">Or paste a token<input name="token" type="password" autocomplete="off" required /></label>
      <${Fault} error=${error} />
      <button class="primary">Sign in</button>
    </form>
  </main>`;
}
