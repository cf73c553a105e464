// The stretch of time that is in view.

const SHORTEST = 20;

export class View {
  constructor(length, onChange) {
    this.length = Math.max(length, SHORTEST);
    this.onChange = onChange;
    this.start = 0;
    this.span = this.length;
    this.width = 1;
  }

  get end() {
    return this.start + this.span;
  }

  get perPixel() {
    return this.span / this.width;
  }

  get showsAll() {
    return this.span >= this.length;
  }

  x(time) {
    return (time - this.start) / this.perPixel;
  }

  time(x) {
    return this.start + x * this.perPixel;
  }

  show(start, span) {
    this.span = this.allowed(span);
    this.start = Math.min(Math.max(start, 0), this.length - this.span);
    this.onChange();
  }

  showAll() {
    this.show(0, this.length);
  }

  /** Puts a stretch in the middle, where it fills a share of the width. */
  fit(start, duration, share = 0.94) {
    const span = this.allowed(duration / share);
    this.show(start + (duration - span) / 2, span);
  }

  /** The time under `x` stays there. */
  zoom(factor, x = this.width / 2) {
    const span = this.allowed(this.span / factor);
    this.show(this.time(x) - (span * x) / this.width, span);
  }

  move(pixels) {
    this.show(this.time(pixels), this.span);
  }

  allowed(span) {
    // Far into a long recording, a float no longer tells the pixels of a short view apart.
    return Math.min(Math.max(span, SHORTEST, this.length * 1e-12), this.length);
  }
}
