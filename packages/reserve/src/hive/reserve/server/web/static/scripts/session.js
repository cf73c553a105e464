// The logged-in user. The session fires "change" when someone logs in or out.

/** @import { Me, NewSession, ServerInfo } from "./api-types.ts" */

const STORAGE_KEY = `hive.session-key:${location.pathname}`;

class Session extends EventTarget {
  /**
   * The session key, without which the server ignores the cookie. A browser sends the cookie to
   * every port of this host, but local storage belongs to this port alone.
   */
  key = localStorage.getItem(STORAGE_KEY) ?? "";
  /** @type {Me | null} */
  me = null;
  /** @type {ServerInfo | null} */
  server = null;

  /** Whether the logged-in user is an admin. */
  get isAdmin() {
    return this.me?.role === "admin";
  }

  /**
   * Return whether the logged-in user may change this user's bookings and jobs.
   *
   * @param {string | undefined} user
   */
  mayActFor(user) {
    return this.isAdmin || user === this.me?.name;
  }

  /**
   * Store the key of a new session, and switch to its user.
   *
   * @param {NewSession} newSession
   */
  logIn(newSession) {
    this.key = newSession.session_key;
    localStorage.setItem(STORAGE_KEY, this.key);
    this.setUser(newSession);
  }

  /**
   * Switch to a user, or with null to nobody, and tell the listeners.
   *
   * @param {Me | null} me
   */
  setUser(me) {
    this.me = me;
    this.dispatchEvent(new Event("change"));
  }
}

/** The one session of this tab. */
export const session = new Session();

// A login in another tab has replaced the cookie, and may be someone else's.
addEventListener("storage", ({ key }) => key === STORAGE_KEY && location.reload());
