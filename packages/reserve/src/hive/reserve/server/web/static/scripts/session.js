// Who is logged in. It fires "change" when that becomes someone else, or nobody.

const KEPT_AS = `hive.session-key:${location.pathname}`;

class Session extends EventTarget {
  /** The cookie is of no use without it. Unlike the cookie, no other port of this host gets it. */
  key = localStorage.getItem(KEPT_AS) ?? "";
  me = null;
  server = null;

  get isAdmin() {
    return this.me?.role === "admin";
  }

  /** Whether this user's bookings and jobs are mine to change. */
  mayActFor(user) {
    return this.isAdmin || user === this.me?.name;
  }

  become(me) {
    if (me?.session_key) {
      this.key = me.session_key;
      localStorage.setItem(KEPT_AS, this.key);
    }
    this.me = me;
    this.dispatchEvent(new Event("change"));
  }
}

export const session = new Session();

// A login in another tab has replaced the cookie, and may be someone else's.
addEventListener("storage", ({ key }) => key === KEPT_AS && location.reload());
