// The two dialogs: one asks for a token, and one asks before an action.

import { get, setToken, token } from "./api.js";
import { h } from "./dom.js";
import { button, notice } from "./parts.js";
import { act, announce, asFailure, ask, state } from "./state.js";

/** @type {Element | null} It gets the focus back. */
let opener = null;

export function signInDialog() {
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    const typed = new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token");
    setToken(`${typed}`.replace(/^\s*Bearer\s/i, "").replace(/\s/g, ""));
    try {
      await get("/v1/caller");
      Object.assign(state, { signIn: undefined, failure: undefined });
      announce("reload");
    } catch (error) {
      state.signIn = asFailure(error).message;
    }
    announce("redraw");
  }

  const input = { name: "token", type: "password", autocomplete: "off", required: true, autofocus: true };
  return (
    state.signIn !== undefined &&
    h(
      "dialog",
      { key: "sign-in", "aria-labelledby": "sign-in", onclose: () => announce("redraw") },
      h(
        "form.stack",
        { onsubmit },
        h("h2", { id: "sign-in" }, "Sign in to Caretaker"),
        token() && notice("bad", state.signIn, state.caller && " Paste a new one. What you typed is still here."),
        h("label.field", {}, h("span", {}, "Kubernetes token"), h("input", input)),
        h(
          "p.quiet",
          {},
          "It is kept for this tab only. ",
          h("code", {}, "kubectl caretaker ui"),
          " opens this page without pasting.",
        ),
        h("footer.row", {}, h("button.primary", {}, "Sign in")),
      ),
    )
  );
}

export function questionDialog() {
  const { question } = state;
  if (!question) return false;
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    act(question.run);
  };
  // `close` comes a frame after Escape, when another question may be open. `cancel` comes at once, but not always.
  const onclose = (/** @type {Event} */ event) => {
    const dialog = /** @type {HTMLDialogElement} */ (event.target);
    if (dialog.isConnected && !dialog.open) ask(undefined);
  };
  return h(
    "dialog",
    { key: question.title, "aria-labelledby": "question", oncancel: () => ask(undefined), onclose },
    h(
      "form.stack",
      { onsubmit },
      h("h2", { id: "question" }, question.title),
      h("div.stack", {}, question.body()),
      state.failure && notice("bad", state.failure.message),
      h(
        "footer.row",
        {},
        button("Not now", () => ask(undefined)),
        h("button.primary.commits", { key: question.button(), disabled: state.busy }, question.button()),
      ),
    ),
  );
}

/** Only a call makes a dialog modal, which traps the focus and lets Escape close it. */
export function showDialogs() {
  const dialogs = document.querySelectorAll("dialog");
  if (dialogs.length) {
    opener ??= document.activeElement;
  } else if (opener && !state.busy) {
    if (opener instanceof HTMLElement) opener.focus({ preventScroll: true });
    opener = null;
  }
  for (const dialog of dialogs) if (!dialog.open) dialog.showModal();
}
