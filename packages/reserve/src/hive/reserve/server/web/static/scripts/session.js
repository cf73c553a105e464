// Who is logged in. It fires "change" when that becomes someone else, or nobody.

class Session extends EventTarget {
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
    this.me = me;
    this.dispatchEvent(new Event("change"));
  }
}

export const session = new Session();
